#pragma once

#include "base/daemon.h"

/* Accepts connections on a daemon's network sockets, no faster than those before them get their turns. In a
 * storm the kernel's queue holds the rest, rather than memory and handshakes that would time out. */
typedef struct Doorway Doorway;

int doorway_open(Daemon *daemon, AcceptHandler handler, void *userdata, Doorway **ret, Error *error);
Doorway *doorway_free(Doorway *doorway);
