#pragma once

#include "hub/manager.h"

/* What the hub's journal says of a turn. @userdata is the Manager. */
void story_reached(void *userdata, const Turn *turn, Milestone milestone);
void story_ended_turn(Manager *m, const Completion *outcome);
