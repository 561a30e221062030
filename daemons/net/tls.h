#pragma once

#include <openssl/ssl.h>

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

/* The reason for OpenSSL's last failure. */
const char *tls_reason(void);
