#pragma once

#include "launcher/launch.h"

/* While new agents without a repository follow each other closely, the next one's sandbox is built ahead,
 * and its worker waits inside. Its directory is renamed once the agent is known, and the mounts follow.
 *
 * It has a second use. To move a process into a scope, Linux switches a lock to another mode, which takes an
 * RCU grace period of some 10 ms, and it switches back one grace period later. Short jobs in a row would
 * each just miss that. Moving the spare to the cgroup that it is already in keeps the mode. */
typedef struct Spare {
        sd_event *event;
        char *directory;
        Child child;
        /* The launcher's own cgroup.procs, if turns get scopes. */
        int procs_fd;
        usec_t launched_at, expires_at;
        sd_event_source *timer;
} Spare;

void spare_init(Spare *spare, const Daemon *daemon);
void spare_done(Spare *spare);

/* Like launch_fork(), if the spare suits @request and is ready. */
bool spare_take(Spare *spare, const Request *request, const char *directory, Child *ret);
/* Call it when @request has been carried out. */
void spare_replace(Spare *spare, const Sandbox *sandbox, const Request *request, bool has_scopes);
void spare_dismiss(Spare *spare);
