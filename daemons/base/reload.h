#pragma once

#include <signal.h>

#include "base/daemon.h"

/* SIGHUP reloads a daemon, but tells the sender nothing, and systemd 252 knows no other way. So ExecReload=
 * queues this signal, and the daemon queues it back with the outcome. */
#define SIGNAL_RELOAD SIGRTMIN

/* Both signals must be blocked. */
int reload_listen(Daemon *daemon);
/* Returns once the daemon with that pid has reloaded, or refused to. */
int reload_request(const char *pid, Error *error);
