#pragma once

#include "base/bytes.h"

#define PROXY_RULE "http://[USER:PASSWORD@]HOST[:PORT], with special characters written as %XX"
#define NO_PROXY_SEPARATORS ", \t"
/* Not every program understands a network. */
#define LOOPBACK_HOSTS "localhost,127.0.0.1,127.0.0.0/8,::1"

typedef struct Proxy {
        /* With its scheme and port, on whose defaults programs differ. */
        char *url;
        char *host;
        uint16_t port;
        /* USER:PASSWORD, decoded, or NULL. */
        char *credentials;
} Proxy;

int proxy_parse(const char *url, Proxy *ret);
void proxy_done(Proxy *proxy);

/* Whether @host is loopback, or in @no_proxy: a list of names, which cover their subdomains, addresses,
 * networks such as 10.0.0.0/8, or a star. An entry with a port covers only that. */
bool proxy_is_bypassed(const char *no_proxy, const char *host, uint16_t port);
/* Whichever of the two variables is set, or NULL. */
const char *first_set(const char *preferred, const char *other);
