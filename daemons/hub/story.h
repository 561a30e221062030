#pragma once

#include "base/log.h"
#include "hub/manager.h"

/* What the hub's journal says of a turn. @userdata is the Manager. */
void story_reached(void *userdata, const Turn *turn, Milestone milestone);
Record story_record(LogEvent event, const Turn *turn);
