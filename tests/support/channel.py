"""A second implementation of the end-to-end channel, which presents whatever certificate it is given."""

import hashlib
import hmac
import ssl
import tempfile
from pathlib import Path

from support.certificates import openssl
from support.wire import channel_pb

ED25519_PKCS8_PREFIX = bytes.fromhex("302e020100300506032b657004220420")


def self_signed(name, role):
    """Returns a new key, and a certificate in which it claims to be this machine, as PEM."""
    subject = f"/OU={role}/CN={name}"
    return openssl("req", "-x509", "-newkey", "ed25519", "-noenc", "-keyout", "-", "-subj", subject)


def certified(identity):
    """Returns a machine's real key and certificate, as PEM."""
    key = openssl("pkey", "-inform", "DER", stdin=ED25519_PKCS8_PREFIX + identity.private_key)
    return key + ssl.DER_cert_to_PEM_cert(identity.certificate).encode()


def expand_label(secret, label, digest, size):
    """RFC 8446's HKDF-Expand-Label, for one block and the hash of an empty context."""
    label, context = b"tls13 " + label, hashlib.new(digest).digest()
    info = size.to_bytes(2, "big") + bytes([len(label)]) + label + bytes([len(context)]) + context
    return hmac.digest(secret, info + b"\1", digest)[:size]


class HungUp(Exception):
    pass


class Channel:
    """Completes the handshake on a relayed stream, or raises HungUp."""

    def __init__(self, stream, pem, answers=False):
        self.stream, self.incoming, self.outgoing = stream, ssl.MemoryBIO(), ssl.MemoryBIO()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if answers else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

        with tempfile.TemporaryDirectory() as directory:
            own, secrets = Path(directory, "own.pem"), Path(directory, "secrets")
            own.write_bytes(pem)
            context.load_cert_chain(own)
            # Python has no call for the exporter, but logs the secret that it comes from.
            context.keylog_filename = secrets
            self.tls = context.wrap_bio(self.incoming, self.outgoing, server_side=answers)
            self.drive(self.tls.do_handshake)
            self.exporter_secret = bytes.fromhex(secrets.read_text().split("EXPORTER_SECRET")[1].split()[1])

    def flush(self):
        while data := self.outgoing.read(1 << 18):
            self.stream.send(data=data)

    def drive(self, operation, *arguments):
        while True:
            try:
                result = operation(*arguments)
                self.flush()
                return result
            except ssl.SSLWantReadError:
                self.flush()
                if (frame := next(self.stream.call, None)) is None:
                    raise HungUp from None
                self.incoming.write(frame.data)

    def binding(self):
        digest = self.tls.cipher()[0].rsplit("_")[-1].lower()
        secret = self.exporter_secret
        derived = expand_label(secret, b"EXPORTER-nfltr-enrolment", digest, len(secret))
        return expand_label(derived, b"exporter", digest, 32)

    def send(self, *messages):
        """Sends them in one piece. Each is a dict of a Message's fields."""
        encoded = [channel_pb.Message(**fields).SerializeToString() for fields in messages]
        self.drive(self.tls.write, b"".join(len(each).to_bytes(5, "big") + each for each in encoded))

    def read(self, size):
        data = b""
        while len(data) < size:
            data += self.drive(self.tls.read, size - len(data))
        return data

    def receive(self):
        """Returns the next message other than revocations."""
        while True:
            message = channel_pb.Message.FromString(self.read(int.from_bytes(self.read(5), "big")))
            if not message.HasField("revocations"):
                return message
