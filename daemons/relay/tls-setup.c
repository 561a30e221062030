/* The certificates of the relay and its shares: the operator's, or ones that it signs itself, with the key
 * that tokens pin. */

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/parse.h"
#include "relay/share.h"

/* A watch would have to follow every link and directory on the way to the files. */
#define LOOK_INTERVAL (4 * USEC_PER_SEC)
/* Browsers and curl take every name under localhost for this machine. */
#define LOCAL_SHARE_DOMAIN "share.localhost"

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

static bool is_current(const char *path, const EVP_PKEY *key, const char *host) {
        _cleanup_(BIO_freep) BIO *file = BIO_new_file(path, "re");
        _cleanup_(X509_freep) X509 *certificate = file ? PEM_read_bio_X509(file, NULL, NULL, NULL) : NULL;

        return certificate && X509_check_private_key(certificate, key) == 1 &&
               (X509_check_ip_asc(certificate, host, 0) == 1 ||
                X509_check_host(certificate, host, 0, 0, NULL) == 1);
}

/* A pin names the key, so a certificate for a new address breaks no token. */
static int ensure_certificate(const char *path, EVP_PKEY *key, const char *host, Error *error) {
        if (is_current(path, key, host))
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

/* Without @given_certificate it signs one for @host, and keeps that as @own_name. */
static int load_files(const Manager *m, const char *given_certificate, const char *given_key,
                      const char *own_name, const char *host, SSL_CTX *tls, Error *error) {
        _cleanup_free_ char *own_key = xasprintf("%s/tls.key", m->daemon->state_directory);
        _cleanup_free_ char *own_certificate = xasprintf("%s/%s", m->daemon->state_directory, own_name);
        const char *key = given_key ?: own_key, *certificate = given_certificate ?: own_certificate;
        bool is_own = !given_certificate;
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

static bool covers_shares(SSL_CTX *tls, const char *domain) {
        _cleanup_free_ char *any = xasprintf("any-share.%s", domain);

        return X509_check_host(SSL_CTX_get0_certificate(tls), any, 0, 0, NULL) == 1;
}

static const char *default_share_domain(SSL_CTX *tls, const char *host) {
        struct in_addr v4;

        if (strcaseeq(host, "localhost") || streq(host, "::1") ||
            (inet_pton(AF_INET, host, &v4) > 0 && ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET))
                return LOCAL_SHARE_DOMAIN;
        return covers_shares(tls, host) ? host : "";
}

/* @tls is the relay's own. */
static int load_share_domain(const Manager *m, const RelayConfig *config, const char *host, SSL_CTX *tls,
                             ShareDomain *ret, Error *error) {
        if (share_domain_parse(config->share_domain ?: default_share_domain(tls, host), ret->name) < 0) {
                *ret = (ShareDomain) {};
                return 0;
        }
        if (!config->share_certificate && covers_shares(tls, ret->name))
                return 0;

        _cleanup_(SSL_CTX_freep) SSL_CTX *own = tls_server_context_new();
        _cleanup_free_ char *wildcard = xasprintf("*.%s", ret->name);

        int r = load_files(m, config->share_certificate, config->share_private_key, "share.crt", wildcard,
                           own, error);
        if (r < 0)
                return r;
        if (!covers_shares(own, ret->name))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s is not a certificate for %s. Correct ShareCertificate= or ShareDomain=.",
                        strempty(config->share_certificate), wildcard);

        ret->is_self_signed = !config->share_certificate;
        ret->pin = certificate_pin(SSL_CTX_get0_certificate(own));
        ret->tls = TAKE_PTR(own);
        return 0;
}

static int on_server_name(SSL *ssl, int *alert, void *userdata) {
        const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
        const Manager *m = userdata;
        char host[HOST_SIZE];

        if (!is_share_host(m, name) || !share_host_parse(name, host))
                return SSL_TLSEXT_ERR_NOACK;

        /* Not even while its machine is away may a visitor tell the relay what is meant for that. */
        const char *rest = startswith(host + RANDOM_ID_SIZE, PASSTHROUGH_PREFIX);
        if (rest && streq(rest, m->share_domain.name))
                return SSL_TLSEXT_ERR_ALERT_FATAL;

        if (m->share_domain.tls)
                must(SSL_set_SSL_CTX(ssl, m->share_domain.tls));
        return SSL_TLSEXT_ERR_OK;
}

/* It changes when any file is written, replaced, or made readable. */
static char *files_version(const RelayConfig *config) {
        const char *paths[] = { config->certificate, config->private_key, config->share_certificate,
                                config->share_private_key };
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
                log_record(RECORD(RELOADED), "Serving the new certificate in %s%s%s.",
                           strempty(m->config.certificate),
                           m->config.certificate && m->config.share_certificate ? " or " : "",
                           strempty(m->config.share_certificate));
        return 0;
}

int manager_set_up_tls(Manager *m, const RelayConfig *config, Error *error) {
        _cleanup_(SSL_CTX_freep) SSL_CTX *tls = tls_server_context_new();
        /* Before they are read, so that no change goes unseen. */
        _cleanup_free_ char *version = files_version(config), *host = NULL;
        RelayAddress address = { .port = RELAY_PORT };

        if (config->address && parse_address(config->address, &host, &address.port) >= 0)
                STRING_COPY(address.host, host);

        int r = load_files(m, config->certificate, config->private_key, "tls.crt", host ?: "localhost", tls,
                           error);
        if (r < 0)
                return r;

        address.is_pinned = config->has_pin ? config->pin : !config->certificate;
        address.pin = certificate_pin(SSL_CTX_get0_certificate(tls));
        if (m->address.is_pinned && m->router.n_machines > 0 && !key_equal(&address.pin, &m->address.pin))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "Machines have pinned the relay's key, so another would lock them out. Certify "
                        "the old key, or restart the relay to insist.");

        ShareDomain shares = {};

        if ((r = load_share_domain(m, config, address.host, tls, &shares, error)) < 0)
                return r;
        if (!streq(shares.name, m->share_domain.name) || !streq(address.host, m->address.host) ||
            address.port != m->address.port)
                shares_cut(m);
        SSL_CTX_free(EXCHANGE(m->share_domain, shares).tls);
        must_succeed(SSL_CTX_set_tlsext_servername_callback(tls, on_server_name));
        must_succeed(SSL_CTX_set_tlsext_servername_arg(tls, m));

        m->address = address;
        tls = EXCHANGE(m->tls, tls);
        version = EXCHANGE(m->tls_files_version, version);
        timer_arm(m->daemon->event, &m->tls_timer,
                  config->certificate || config->share_certificate ? LOOK_INTERVAL : USEC_INFINITY,
                  on_look_due, m);
        return 0;
}
