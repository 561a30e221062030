#pragma once

#include "launcher/child.h"

/* While turns follow each other closely, the next one's process is forked ahead. It has no mounts, files or
 * scope yet, so nothing about it can go out of date but the configuration.
 *
 * It has a second use. To move a process into a scope, Linux switches a lock to another mode, which takes an
 * RCU grace period of some 10 ms, and it switches back one grace period later. Short jobs in a row would
 * each just miss that. Moving the spare to the cgroup that it is already in keeps the mode. */
typedef struct Spare {
        sd_event *event;
        Child child;
        /* The launcher's own cgroup.procs, if turns get scopes. */
        int procs_fd;
        usec_t launched_at;
        sd_event_source *timer;
} Spare;

void spare_init(Spare *spare, sd_event *event);
void spare_done(Spare *spare);

/* Like child_order(), to the spare or else to a new child, which it returns. */
int spare_order(Spare *spare, const Sandbox *sandbox, const Order *order, const int *fds, Child *ret,
                Error *error);
/* Call it when a turn has been launched. */
void spare_replace(Spare *spare, const Sandbox *sandbox, bool has_scopes);
void spare_dismiss(Spare *spare);
