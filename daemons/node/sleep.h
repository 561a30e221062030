#pragma once

#include "base/daemon.h"

/* Delays the machine's suspend for a moment, through logind, so that the node can announce it. */
typedef struct SleepWatch SleepWatch;
typedef void (*SleepHandler)(bool is_asleep, void *userdata);

/* Gives NULL where there is nothing to watch. */
SleepWatch *sleep_watch_new(Daemon *daemon, SleepHandler handler, void *userdata);
SleepWatch *sleep_watch_free(SleepWatch *watch);
