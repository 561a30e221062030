#pragma once

#include "launcher/child.h"

#define IDLE_REMOVERS_MAX 4

/* Children that delete directories. A hub that is busy archives an agent for each that it spawns, and a fork
 * costs more than deleting a small workspace, so they stay for a moment. */
typedef struct Removers {
        sd_event *event;
        Child idle[IDLE_REMOVERS_MAX];
        size_t n_idle;
        sd_event_source *timer;
} Removers;

void removers_done(Removers *removers);

/* Has a child delete @directory, after the process behind @pidfd has exited, unless that is negative. It
 * sends one Report. */
int removers_start(Removers *removers, const char *directory, int pidfd, Child *ret, Error *error);
/* Takes over a child that has reported. */
void removers_put_back(Removers *removers, Child child);
