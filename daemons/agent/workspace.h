#pragma once

#include "agent/turn.h"

/* What comes before the harness in a turn with a checkout. They run as a harness does, so that a stop and
 * the timeout reach them, and decide the turn only if they fail. */
extern const Harness checkout_step, setup_step;

bool workspace_needs_setup(const Worker__Job *job);
/* The turn is decided and its processes are dead: records the edits, if its ending calls for that. */
void workspace_collect(Turn *turn);
