#pragma once

#include "nfltrctl/client.h"

int tunnels_fetch(Client *client, Json **ret, Error *error);
/* The lines of `status`. */
void tunnels_print_status(Json *listing, size_t indent);
