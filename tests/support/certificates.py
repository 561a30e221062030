"""Keys and certificates, from openssl(1)."""

import subprocess


def openssl(*arguments, stdin=None):
    return subprocess.run(["openssl", *arguments], input=stdin, capture_output=True, check=True).stdout


def make_certificate(directory, name, *alternative_names, issuer=None):
    """Returns the paths NAME.crt and NAME.key. Without such a pair as its issuer, it is its own CA."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}".split()
    if alternative_names:
        request += ["-addext", "subjectAltName=" + ",".join(alternative_names)]
    if issuer:
        request += ["-CA", issuer[0], "-CAkey", issuer[1], "-addext", "basicConstraints=CA:FALSE"]
    openssl(*request, "-keyout", key, "-out", certificate)
    return certificate, key


def make_authority(directory, *addresses):
    """Returns a new CA's file, and the certificate and key that it has issued to a server."""
    issuer = make_certificate(directory, "ca")
    names = (f"IP:{address}" for address in addresses)
    return issuer[0], *make_certificate(directory, "server", *names, issuer=issuer)


def public_key(key):
    """In DER, which is what a pin is the hash of."""
    return openssl("pkey", "-in", key, "-pubout", "-outform", "DER")
