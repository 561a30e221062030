#pragma once

#include "launcher/places.h"

/* In new mount and PID namespaces: builds the agent's root, moves into it and lets go of the host's.
 * @claude may be NULL. */
int root_enter(const Sandbox *sandbox, const Places *places, const char *claude, Error *error);
