/* The relay's certificate: the operator's, or one that it signs itself and that tokens pin. */

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/parse.h"
#include "relay/manager.h"

/* A watch would have to follow every link and directory on the way to the files. */
#define LOOK_INTERVAL (4 * USEC_PER_SEC)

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

static int load_files(const Manager *m, const RelayConfig *config, const char *host, SSL_CTX *tls,
                      Error *error) {
        _cleanup_free_ char *own_key = xasprintf("%s/tls.key", m->daemon->state_directory);
        _cleanup_free_ char *own_certificate = xasprintf("%s/tls.crt", m->daemon->state_directory);
        const char *key = config->private_key ?: own_key,
                   *certificate = config->certificate ?: own_certificate;
        bool is_own = !config->certificate;
        int r;

        SSL_CTX_set_default_passwd_cb_userdata(tls, (void *) "");

        if (is_own && (r = ensure_key(key, error)) < 0)
                return r;
        if (SSL_CTX_use_PrivateKey_file(tls, key, SSL_FILETYPE_PEM) != 1)
                return unusable(key, error);

        if (is_own && (r = ensure_certificate(certificate, SSL_CTX_get0_privatekey(tls), host, error)) < 0)
                return r;

        /* Looking for our own certificate leaves errors behind, which would fail the next call. */
        (void) tls_reason();
        if (SSL_CTX_use_certificate_chain_file(tls, certificate) != 1)
                return unusable(certificate, error);

        r = SSL_CTX_check_private_key(tls);
        (void) tls_reason();
        return r == 1 ? 0 :
                        error_set(error, ERROR_INVALID_ARGUMENT, "%s is not the key of %s.", key,
                                  certificate);
}

/* It changes when either file is written, replaced, or made readable. */
static char *files_version(const RelayConfig *config) {
        const char *paths[] = { config->certificate, config->private_key };
        Buffer version = {};

        for (size_t i = 0; i < ELEMENTSOF(paths); i++) {
                struct stat st = {};

                (void) stat(strempty(paths[i]), &st);
                buffer_printf(&version, "%ju %jd %jd.%ld ", (uintmax_t) st.st_ino, (intmax_t) st.st_size,
                              (intmax_t) st.st_ctim.tv_sec, st.st_ctim.tv_nsec);
        }
        return buffer_take_string(&version);
}

static int on_look_due(sd_event_source *source, usec_t now, void *userdata) {
        Manager *m = userdata;
        char *version = files_version(&m->config);
        _cleanup_free_ char *last = EXCHANGE(m->tls_files_version, version);
        Error error;

        timer_arm(m->daemon->event, &m->tls_timer, LOOK_INTERVAL, on_look_due, m);
        if (streq(version, last))
                return 0;

        if (manager_set_up_tls(m, &m->config, &error) < 0)
                log_record(RECORD(RELOAD_FAILED), "Keeping the old certificate. %s", error.message);
        else
                log_record(RECORD(RELOADED), "Serving the new certificate in %s.", m->config.certificate);
        return 0;
}

int manager_set_up_tls(Manager *m, const RelayConfig *config, Error *error) {
        _cleanup_(SSL_CTX_freep) SSL_CTX *tls = tls_server_context_new();
        /* Before they are read, so that no change goes unseen. */
        _cleanup_free_ char *version = files_version(config), *host = NULL;
        RelayAddress address = { .port = RELAY_PORT };

        if (config->address && parse_address(config->address, &host, &address.port) >= 0)
                STRING_COPY(address.host, host);

        int r = load_files(m, config, host ?: "localhost", tls, error);
        if (r < 0)
                return r;

        address.is_pinned = config->has_pin ? config->pin : !config->certificate;
        address.pin = certificate_pin(SSL_CTX_get0_certificate(tls));
        if (m->address.is_pinned && m->router.n_machines > 0 && !key_equal(&address.pin, &m->address.pin))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "Machines have pinned the relay's key, so another would lock them out. Certify "
                        "the old key, or restart the relay to insist.");

        m->address = address;
        tls = EXCHANGE(m->tls, tls);
        version = EXCHANGE(m->tls_files_version, version);
        timer_arm(m->daemon->event, &m->tls_timer, config->certificate ? LOOK_INTERVAL : USEC_INFINITY,
                  on_look_due, m);
        return 0;
}
