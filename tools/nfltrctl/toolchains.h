#pragma once

#include "nfltrctl/config-edit.h"

/* Finds the caller's toolchains, writes the drop-in that shows them to agents, and says so. @node is
 * node.conf. Returns 1 if the drop-in has changed. */
int toolchains_share(const ConfigFile *node, Error *error);
