#pragma once

#include <systemd/sd-bus.h>

#include "base/clock.h"
#include "base/node-config.h"

/* A scope that the service manager is starting. */
typedef struct ScopeJob {
        /* Called once, unless the job is cancelled. @failure is NULL if the process is in its scope. */
        void (*on_done)(struct ScopeJob *job, const char *failure);

        struct Scopes *scopes;
        TAILQ_ENTRY(ScopeJob) link;
        sd_bus_slot *call;
        char *path;
} ScopeJob;

/* The connection to the service manager: the system's for root, else the user's. */
typedef struct Scopes {
        sd_event *event;
        const NodeConfig *config;
        sd_bus *bus;
        sd_event_source *idle;
        TAILQ_HEAD(, ScopeJob) jobs;
} Scopes;

void scopes_init(Scopes *scopes, sd_event *event, const NodeConfig *config);
void scopes_done(Scopes *scopes);

/* Fails if no service manager runs. Does not block. */
int scopes_connect(Scopes *scopes, Error *error);

/* Needs the connection. @pid must stay unreaped until the job is over. Turn 0 is a probe. */
int scope_job_start(ScopeJob *job, Scopes *scopes, const char *agent_id, unsigned turn, pid_t pid,
                    Error *error);
/* Forgets the job, if it is pending. */
void scope_job_cancel(ScopeJob *job);
