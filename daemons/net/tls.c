#include <arpa/inet.h>
#include <openssl/err.h>

#include "base/log.h"
#include "base/network.h"
#include "base/parse.h"
#include "net/tls.h"

static const uint8_t alpn_h2[] = { 2, 'h', '2' };
static const char alpn_served[] = "\x02h2\x08http/1.1\x08http/1.0";

Trust__RelayAddress relay_address_to_proto(const RelayAddress *address) {
        Trust__RelayAddress message = TRUST__RELAY_ADDRESS__INIT;

        message.host = (char *) address->host;
        message.port = address->port;
        if (address->is_pinned)
                message.pin = proto_field(KEY_BYTES(address->pin));
        return message;
}

int relay_address_from_proto(const Trust__RelayAddress *message, RelayAddress *ret) {
        if (!message)
                return -EINVAL;

        _cleanup_free_ char *joined = format_address(message->host, message->port), *host = NULL;

        *ret = (RelayAddress) { .is_pinned = message->pin.len > 0 };
        if (parse_address(joined, &host, &ret->port) < 0 ||
            (ret->is_pinned && !PROTO_COPY(ret->pin.bytes, message->pin)))
                return -EINVAL;

        STRING_COPY(ret->host, host);
        return 0;
}

SSL_CTX *tls_context_new(void) {
        SSL_CTX *context = must(SSL_CTX_new(TLS_method()));

        must_succeed(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION));
        must_succeed(SSL_CTX_set_ciphersuites(
                context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384"));
        must_succeed(SSL_CTX_set_num_tickets(context, 0));
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                          SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
        return context;
}

int tls_select_protocol(SSL *ssl, const uint8_t **ret, uint8_t *ret_size, const uint8_t *offered,
                        unsigned size, void *userdata) {
        int r = SSL_select_next_proto((uint8_t **) ret, ret_size, userdata, strlen(userdata), offered, size);

        return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *tls_server_context_new(void) {
        SSL_CTX *context = tls_context_new();

        SSL_CTX_set_alpn_select_cb(context, tls_select_protocol, (void *) alpn_served);
        return context;
}

static int verify_pin(X509_STORE_CTX *store, void *userdata) {
        Key pin = certificate_pin(X509_STORE_CTX_get0_cert(store));

        if (key_equal(&pin, userdata))
                return 1;

        X509_STORE_CTX_set_error(store, X509_V_ERR_APPLICATION_VERIFICATION);
        return 0;
}

static void trust_authorities(SSL_CTX *context) {
        _cleanup_network_ NetworkConfig config = {};
        Error error;

        /* The dialer reports a bad network.conf. */
        (void) SSL_CTX_set_default_verify_paths(context);
        if (network_config_load(&config, &error) >= 0 && config.certificate_authorities &&
            !SSL_CTX_load_verify_file(context, config.certificate_authorities))
                log_warning("Cannot use %s: %s. Correct CertificateAuthorities= in network.conf.",
                            config.certificate_authorities, tls_reason());
}

SSL *tls_client_new(const RelayAddress *address) {
        _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new();
        struct in6_addr numeric;

        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        if (address->is_pinned)
                SSL_CTX_set_cert_verify_callback(context, verify_pin, (void *) &address->pin);
        else
                trust_authorities(context);

        SSL *ssl = must(SSL_new(context));
        SSL_set_connect_state(ssl);
        must_succeed(SSL_set_alpn_protos(ssl, alpn_h2, sizeof(alpn_h2)) == 0);
        must_succeed(SSL_set1_host(ssl, address->host));
        if (inet_pton(AF_INET, address->host, &numeric) <= 0 &&
            inet_pton(AF_INET6, address->host, &numeric) <= 0)
                must_succeed(SSL_set_tlsext_host_name(ssl, address->host));
        return ssl;
}

int tls_check_verification(const SSL *ssl, const RelayAddress *address, Error *error) {
        long result = SSL_get_verify_result(ssl);

        if (result == X509_V_OK)
                return 0;
        if (address->is_pinned)
                return error_set(
                        error, ERROR_PEER_UNTRUSTED,
                        "The certificate of %s is not trusted: its key is not the one in the token, so "
                        "this is another relay or an impostor.",
                        address->host);
        return error_set(
                error, ERROR_PEER_UNTRUSTED,
                "The certificate of %s is not trusted: %s. For a private CA, set SSL_CERT_FILE when "
                "joining, or CertificateAuthorities= in network.conf.",
                address->host, X509_verify_cert_error_string(result));
}

void tls_forget_key_shares(SSL *ssl) {
        EVP_PKEY *shares[2] = {};

        (void) SSL_get_tmp_key(ssl, &shares[0]);
        (void) SSL_get_peer_tmp_key(ssl, &shares[1]);
        for (size_t i = 0; i < ELEMENTSOF(shares); i++) {
                /* Setting any type empties a key. */
                if (shares[i])
                        (void) EVP_PKEY_set_type(shares[i], EVP_PKEY_EC);
                EVP_PKEY_free(shares[i]);
        }
}

const char *tls_reason(void) {
        unsigned long code = ERR_get_error();

        ERR_clear_error();
        if (ERR_SYSTEM_ERROR(code))
                return strerror(ERR_GET_REASON(code));
        return ERR_reason_error_string(code) ?: "the connection was closed";
}
