#pragma once

#include "nfltrctl/cli.h"
#include "nfltrctl/config-edit.h"

/* Checks the node options and puts them into @file, node.conf. If there are any, they describe the node
 * anew: they replace every setting that has an option. The system unit gets a drop-in for Workspace=. */
int node_options_apply(const Cli *cli, ConfigFile *file, Error *error);
