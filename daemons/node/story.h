#pragma once

#include "node/manager.h"

/* What the node's journal says of a turn. */
void story_refused(Manager *m, const Patron *patron, const Channel__Refusal *refusal);
void story_launched(Manager *m, const Turn *turn);
/* @reason may come from the worker. */
void story_ended(Manager *m, const Turn *turn, const char *reason);
