#pragma once

#include "launcher/removers.h"
#include "launcher/request.h"
#include "launcher/sandbox.h"
#include "launcher/scope.h"
#include "launcher/spare.h"

typedef struct Launcher {
        Daemon *daemon;
        NodeConfig config;
        /* NULL for as long as the configuration names a user or path that is missing. */
        Sandbox *sandbox;
        Scopes scopes;
        Spare spare;
        Removers removers;
        TAILQ_HEAD(, Operation) operations;
} Launcher;

typedef void (*ReplyHandler)(const Launcher__Reply *reply, void *userdata);

/* Call launcher_done() after a failure too. It drops pending operations without a reply. */
int launcher_init(Launcher *launcher, Daemon *daemon, Error *error);
void launcher_done(Launcher *launcher);

/* Calls @handler exactly once, perhaps before it returns. It takes over @fds. */
void launcher_perform(Launcher *launcher, const Request *request, DatagramFds fds, ReplyHandler handler,
                      void *userdata);
