#pragma once

#include "base/bytes.h"
#include "base/layout.h"

#define NETWORK_GROUP "nfltr-network"
#define CA_FILE_SIZE_MAX (4 * MIB)

/* network.conf: how this machine reaches others. It is read for each connection, fetch and agent, so a
 * change needs no restart. Unset strings are NULL. */
typedef struct NetworkConfig {
        char *proxy, *no_proxy, *certificate_authorities;
} NetworkConfig;

/* Where this process finds the file. Until it is set, there is none. @directory must stay valid. */
void network_set_directory(const char *directory);
const char *network_directory(void);
/* For a command: where there is no directory, the proxy is the environment's. */
void network_follow_environment(void);

int network_config_load(NetworkConfig *config, Error *error);
void network_config_done(NetworkConfig *config);
#define _cleanup_network_ _cleanup_(network_config_done)

/* The system's CAs followed by the configured ones, in PEM. Nothing if none is configured. */
int network_read_ca_bundle(const NetworkConfig *config, Buffer *out, Error *error);
/* @out must be empty. */
void read_system_certificates(Buffer *out);
/* Leaves out those that @out has, and all else, such as a private key. Returns whether @pem has any. */
bool copy_certificates(const char *pem, Buffer *out);
/* Adds what makes git, curl, Node.js and others follow @config. @bundle_path may be NULL. */
void network_add_environment(const NetworkConfig *config, const char *bundle_path, char ***environment);
