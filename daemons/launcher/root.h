#pragma once

#include "launcher/sandbox.h"

/* In new mount and PID namespaces: builds the agent's root, moves into it and lets go of the host's.
 * @directory is the agent's own on the host. @claude may be NULL. */
int root_enter(const Sandbox *sandbox, const char *directory, const char *claude, Error *error);
