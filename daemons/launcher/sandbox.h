#pragma once

#include "base/daemon.h"
#include "launcher/account.h"
#include "launcher/view.h"

#define SANDBOX_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* What all of a node's sandboxes have in common, worked out once. */
typedef struct Sandbox {
        const Daemon *daemon;
        const NodeConfig *config;
        /* False for Sandbox=none. */
        bool isolated;
        bool use_journal;
        Account account;
        View view;
        const char *shell;
        char *worker_path;
        /* An empty directory on which each child mounts its root. */
        char *mount_point;
} Sandbox;

int sandbox_new(const Daemon *daemon, const NodeConfig *config, Sandbox **ret, Error *error);
Sandbox *sandbox_free(Sandbox *sandbox);
DEFINE_CLEANUP(Sandbox *, sandbox_free)

/* Reports that @step of building a sandbox failed, with what the operator can do about it. */
int sandbox_error(const Sandbox *sandbox, int errnum, const char *step, Error *error);
