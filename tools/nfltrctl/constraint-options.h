#pragma once

#include "base/hub-tools.h"
#include "nfltrctl/cli.h"

/* clang-format off */
#define PLACEMENT_OPTIONS \
        { "isolation", "per_task|shared", "A clone of its own (default), or the node's checkout" }, \
        { "machine", "MACHINE", "Run it on this node" }, \
        { "pin", "hard|soft", "With soft, take another node if need be" }, \
        { "label", "K=V", "Run it on a node with this label; repeats" }, \
        { "flavor", "HARNESS", "Use this harness (default: the node's first)" }, \
        { "model", "MODEL", "Passed to the agent unchanged" }, \
        { "effort", "LEVEL", "Passed to the agent unchanged" }, \
        { "timeout", "DURATION", "End the turn after this, queueing included" }
/* clang-format on */

/* Gives the arguments of @tool their constraints, and checks them all. */
int constraints_from_options(const Cli *cli, ToolId tool, Json *arguments, Error *error);
