#pragma once

#include "base/node-config.h"

/* Gives the text of ToolPolicyFile=, or NULL if there is none, and logs what it leaves open. */
int policy_load(const NodeConfig *config, char **ret, Error *error);
