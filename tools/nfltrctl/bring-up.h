#pragma once

#include "nfltrctl/client.h"
#include "nfltrctl/config-edit.h"

/* The steps that `setup`, `up`, `restore` and the verbs for one role share. */

/* Saves @config and enables the daemon; it is restarted if the file has changed. */
int daemon_bring_up(const Layout *layout, const ConfigFile *config, Error *error);
/* Saves @config and runs the relay with it. @listen may be NULL. */
int relay_bring_up(const Layout *layout, const ConfigFile *config, const char *listen, Error *error);

/* Waits until the daemon has a session at the relay and, if it is a node, knows what it can run. Gives its
 * properties. Fails if the node cannot build its sandbox. */
int member_await(Client *client, Json **ret, Error *error);
void print_harness_problems(Json *node_properties);
