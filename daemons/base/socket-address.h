#pragma once

#include <netinet/in.h>

#include "base/error.h"

typedef union SocketAddress {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
} SocketAddress;

/* PORT, which is on @default_host, or IP:PORT. The port may be 0. It looks no name up. */
int socket_address_parse(const char *text, const char *default_host, SocketAddress *ret, Error *error);
char *socket_address_format(const SocketAddress *address);
/* Returns a non-blocking socket, and fills in the port if that was 0. */
int socket_address_listen(SocketAddress *address, Error *error);
