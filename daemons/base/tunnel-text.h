#pragma once

#include "base/clock.h"
#include "base/names.h"
#include "base/socket-address.h"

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
