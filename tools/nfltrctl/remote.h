#pragma once

#include <sys/types.h>

#include "nfltrctl/cli.h"

/* -H HOST: ssh runs `nfltrctl bridge DAEMON` there. That prints GREETING_PREFIX and a line of JSON, and then
 * passes D-Bus through. All else stays here: the repository, the terminal and the acknowledgement. */
#define GREETING_PREFIX "nfltr-bridge "

typedef struct Remote {
        char *host;
        char **command;
        pid_t pid;
        /* The last one: {scope, set_up, bus, error}. NULL if ssh has failed. */
        Json *greeting;
} Remote;

int remote_new(const Cli *cli, const char *daemon, Remote **ret, Error *error);
Remote *remote_free(Remote *remote);

/* Returns a socket to the daemon. Closing it ends ssh. */
int remote_connect(Remote *remote, Error *error);
