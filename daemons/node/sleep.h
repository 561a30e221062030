#pragma once

#include "base/daemon.h"

/* Delays the machine's suspend for a moment, through logind, so that the node can announce it. Also
 * hears of a shutdown. */
typedef struct SleepWatch SleepWatch;
typedef void (*SleepHandler)(bool is_coming, void *userdata);

/* Gives NULL where there is nothing to watch. */
SleepWatch *sleep_watch_new(Daemon *daemon, SleepHandler on_sleep, SleepHandler on_shutdown, void *userdata);
SleepWatch *sleep_watch_free(SleepWatch *watch);
