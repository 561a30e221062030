#pragma once

#include <openssl/ssl.h>

#include "base/error.h"
#include "base/proto.h"
#include "net/certificate.h"

typedef struct RelayAddress {
        char host[256];
        uint16_t port;
        /* Without a pin, the system's CAs and the host name decide. */
        bool is_pinned;
        Key pin;
} RelayAddress;

/* The result points into @address. */
Trust__RelayAddress relay_address_to_proto(const RelayAddress *address);
int relay_address_from_proto(const Trust__RelayAddress *message, RelayAddress *ret);

DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)

/* TLS 1.3 only, without resumption, for non-blocking use. */
SSL_CTX *tls_context_new(void);
/* The relay's side; the caller adds the certificate. */
SSL_CTX *tls_server_context_new(void);
/* One connection to the relay, which it verifies. @address must outlive it. */
SSL *tls_client_new(const RelayAddress *address);

/* After the handshake. OpenSSL would keep both ends' ephemeral keys, which take 5 KiB on P-384. */
void tls_forget_key_shares(SSL *ssl);

/* The reason for OpenSSL's last failure. */
const char *tls_reason(void);

/* For SSL_CTX_set_alpn_select_cb(). @userdata is a string in ALPN's format, the best protocol first. */
int tls_select_protocol(SSL *ssl, const uint8_t **ret, uint8_t *ret_size, const uint8_t *offered,
                        unsigned size, void *userdata);
/* After a client's handshake has failed: whether the certificate was to blame. */
int tls_check_verification(const SSL *ssl, const RelayAddress *address, Error *error);
