#pragma once

#include "nfltrctl/client.h"

/* An array with the shares of a hub or node. */
int shares_fetch(Client *member, Json **ret, Error *error);
