#pragma once

#include "relay/api.h"

/* nfltr.presence.v1 */
extern const ApiMethod presence_methods[];
