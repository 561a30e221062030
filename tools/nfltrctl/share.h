#pragma once

#include "nfltrctl/client.h"

#define SHARES_METHOD(name) ((Method) { name, .interface = SHARES_INTERFACE })

/* An array with the shares of a hub or node. */
int shares_fetch(Client *member, Json **ret, Error *error);
