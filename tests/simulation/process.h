#pragma once

#include "audit.h"
#include "node/worker-private.h"
#include "workers.h"

/* One launch: a spool, a FIFO, and in time a worker. They stay in memory until the seed is over. */
typedef struct Process {
        Host *host;
        char turn_id[RANDOM_ID_SIZE];
        Worker__Job *job;

        Buffer spool, fifo;
        size_t n_synced;
        /* The files have their names. The FIFO has a reader: a request on its way, or the worker. */
        bool is_linked, is_held;
        /* Who in the daemon has the FIFO open, to hear of its end. */
        WorkerFiles *watcher;

        /* agent.c */
        bool is_alive;
        Run *run;
        Script *script;
        uint64_t n_events;
        usec_t frozen_until, ends_at, times_out_at;
        char **steered;
        sd_event_source *wake;
} Process;

/* files.c */
extern Process *processes;
extern size_t n_processes;
#define FOREACH_PROCESS(p, node)                                           \
        for (Process *p = processes; (p) < processes + n_processes; (p)++) \
                if ((p)->host == (node))

/* From one of the descriptors that files_create() gave. */
Process *process_of(int fd);
void process_wrote(Process *p);
/* The worker is gone, or will never be. */
void process_release(Process *p);

/* agent.c */
void agent_start(Process *p);
void agent_wake(Process *p);

/* sights.c: it answers no sooner than @thaw. */
void sight_start(Host *node, const LauncherRequest *request, usec_t thaw);
void sights_reset(void);

/* launcher.c */
void launcher_on_death(Host *node, Death how);
void launcher_reset(void);
