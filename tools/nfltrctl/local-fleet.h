#pragma once

#include "nfltrctl/cli.h"

/* One machine as a whole fleet, for `setup` and `up`. */

/* Returns a socket that listens on 127.0.0.1 at *@port, or if that is 0 at any, which it stores there. */
int listen_on_loopback(uint16_t *port);

/* Joins a running hub and node to the running relay, unless they have joined, and waits until the hub can
 * place work on the node. Prints the line that starts with "ready". */
int form_fleet(const Cli *cli, const Layout *layout, Error *error);
