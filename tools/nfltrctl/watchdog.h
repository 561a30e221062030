#pragma once

#include "base/clock.h"

/* Silence is counted in rounds, so that a pause of the whole machine, or of the watcher, is just one. */
#define WATCHDOG_ROUND (10 * USEC_PER_SEC)
#define WATCHDOG_ROUNDS 6

/* The service manager's side of sd_watchdog_enabled(3), for one daemon. */
typedef struct Watchdog {
        char *path;
        int fd;
        unsigned n_silent_rounds;
} Watchdog;

/* @directory must stay open. Each message raises SIGIO, which watchdog_read() has to follow: a daemon
 * blocks while its messages are not read. */
int watchdog_open(Watchdog *watchdog, int directory, const char *daemon);
void watchdog_done(Watchdog *watchdog);

/* For the daemon's process, before its exec. */
void watchdog_export(const Watchdog *watchdog);
void watchdog_read(Watchdog *watchdog);
/* Returns true if the daemon has now been silent for too long. */
bool watchdog_end_round(Watchdog *watchdog);
