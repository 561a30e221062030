#pragma once

#include "nfltrctl/client.h"
#include "nfltrctl/config-edit.h"

/* The steps that the verbs for one role share with `setup` and `up`. */

#define SECRET_SIZE_MAX (16 * KIB)
#define TOKEN_QUESTION "Paste the token (it is not shown): "

/* Like cli_read_operand(), but for - on a terminal it asks, and takes one line without showing it. */
int read_secret(const char *operand, const char *what, const char *question, Buffer *out, Error *error);

/* A token goes to standard output alone, so that $(…) catches it. */
void print_result(const Cli *cli, const char *key, const char *value, bool is_token);
/* Calls a method that takes the operand and gives nothing. */
int remove_operand(const Cli *cli, const Service *service, const char *method, const char *key,
                   Error *error);

/* Saves @config and runs the relay with it. @listen may be NULL. */
int relay_bring_up(const Layout *layout, const ConfigFile *config, const char *listen, Error *error);
/* Saves @config and enables the daemon; it is restarted if the file has changed. */
int daemon_bring_up(const Layout *layout, const ConfigFile *config, Error *error);

/* Waits until the daemon has a session at the relay and, if it is a node, knows what it can run. Gives its
 * properties. Fails if the node cannot build its sandbox. */
int member_await(Client *client, Json **ret, Error *error);
void print_harness_problems(Json *node_properties);
