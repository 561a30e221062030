#pragma once

#include "relay/api.h"

/* The methods of nfltr.relay.v1 that take one message and give one. */
extern const ApiMethod relay_methods[];
