#pragma once

#include <netinet/in.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/names.h"

/* What people type for tunnels, in options and configuration files. */

#define HOST_PORT_SIZE 264
#define DEFAULT_ALLOW "role:hub"

typedef struct ServiceAddress {
        char machine[NAME_SIZE], service[NAME_SIZE];
} ServiceAddress;

int service_name_parse(const char *text, char ret[static NAME_SIZE], Error *error);
/* MACHINE/SERVICE */
int service_address_parse(const char *text, ServiceAddress *ret, Error *error);

/* Names, patterns of names, role:owner, role:hub and role:node, with commas or spaces between them. */
int allow_parse(const char *text, char ***ret, Error *error);
bool allow_permits(char *const *allow, const char *name, const char *role);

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

/* The keys that hub.conf and node.conf share. Zero is the default of each. */
typedef struct TunnelSettings {
        SocketAddress direct_listen;
        char direct_address[HOST_PORT_SIZE];
        bool shuns_direct_paths;
        usec_t dead_after;
} TunnelSettings;

const char *setting_parse_direct_listen(const char *value, void *field);
const char *setting_parse_direct_address(const char *value, void *field);
const char *setting_parse_direct_paths(const char *value, void *field);
const char *setting_parse_dead_peer(const char *value, void *field);
