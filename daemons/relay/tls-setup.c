/* The relay's certificate: the operator's, or one that it signs itself and that tokens pin. */

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/fs.h"
#include "relay/manager.h"

DEFINE_CLEANUP(BIO *, BIO_free)

static int write_pem(const char *path, BIO *pem, Error *error) {
        char *data;
        long size = BIO_get_mem_data(pem, &data);

        int r = write_file(path, BYTES(data, (size_t) size), 0600);
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", path) : 0;
}

/* P-256 rather than Ed25519, which stock gRPC clients and browsers do not accept. */
static int ensure_key(const char *path, Error *error) {
        if (access(path, F_OK) >= 0)
                return 0;

        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = must(EVP_EC_gen("P-256"));
        _cleanup_(BIO_freep) BIO *pem = must(BIO_new(BIO_s_mem()));

        must_succeed(PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL));
        return write_pem(path, pem, error);
}

static bool covers_host(const char *path, const char *host) {
        _cleanup_(BIO_freep) BIO *file = BIO_new_file(path, "re");
        _cleanup_(X509_freep) X509 *certificate = file ? PEM_read_bio_X509(file, NULL, NULL, NULL) : NULL;

        return certificate && (X509_check_ip_asc(certificate, host, 0) == 1 ||
                               X509_check_host(certificate, host, 0, 0, NULL) == 1);
}

/* A pin names the key, so a certificate for a new address breaks no token. */
static int ensure_certificate(const char *path, EVP_PKEY *key, const char *host, Error *error) {
        if (covers_host(path, host))
                return 0;

        _cleanup_(X509_freep) X509 *certificate = certificate_new(key, "nfltr relay", NULL);
        _cleanup_(BIO_freep) BIO *pem = must(BIO_new(BIO_s_mem()));
        GENERAL_NAMES *names = must(GENERAL_NAMES_new());
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_IPADD, host, 0) ?:
                                     must(a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, host, 0));

        must_succeed(sk_GENERAL_NAME_push(names, name));
        must_succeed(X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0));
        GENERAL_NAMES_free(names);
        must_succeed(X509_sign(certificate, key, EVP_sha256()));
        must_succeed(PEM_write_bio_X509(pem, certificate));
        return write_pem(path, pem, error);
}

static int unusable(const char *path, Error *error) {
        return error_set(
                error, ERROR_INVALID_ARGUMENT,
                "Cannot use %s: %s. It must be PEM without a passphrase, and readable by the relay's user.",
                path, tls_reason());
}

int manager_set_up_tls(Manager *m, Error *error) {
        _cleanup_free_ char *own_key = xasprintf("%s/tls.key", m->daemon->state_directory);
        _cleanup_free_ char *own_certificate = xasprintf("%s/tls.crt", m->daemon->state_directory);
        const char *key = m->config.private_key ?: own_key,
                   *certificate = m->config.certificate ?: own_certificate;
        const char *host = isempty(m->address.host) ? "localhost" : m->address.host;
        bool is_own = !m->config.certificate;
        int r;

        m->tls = tls_server_context_new();
        SSL_CTX_set_default_passwd_cb_userdata(m->tls, (void *) "");

        if (is_own && (r = ensure_key(key, error)) < 0)
                return r;
        if (SSL_CTX_use_PrivateKey_file(m->tls, key, SSL_FILETYPE_PEM) != 1)
                return unusable(key, error);

        if (is_own &&
            (r = ensure_certificate(certificate, SSL_CTX_get0_privatekey(m->tls), host, error)) < 0)
                return r;

        /* Looking for our own certificate leaves errors behind, which would fail the next call. */
        (void) tls_reason();
        if (SSL_CTX_use_certificate_chain_file(m->tls, certificate) != 1)
                return unusable(certificate, error);
        if (SSL_CTX_check_private_key(m->tls) != 1)
                return error_set(error, ERROR_INVALID_ARGUMENT, "%s is not the key of %s.", key,
                                 certificate);

        m->address.is_pinned = m->config.has_pin ? m->config.pin : is_own;
        m->address.pin = certificate_pin(SSL_CTX_get0_certificate(m->tls));
        return 0;
}
