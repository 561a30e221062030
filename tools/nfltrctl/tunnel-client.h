#pragma once

#include "nfltrctl/client.h"

/* How the verbs of tunnels and shares talk to a hub or node. */

#define AS_OPTION { "as", "hub|node", "Which daemon, on a machine that has both" }

static inline Method tunnel_method(const char *name) {
        return (Method) { name, NULL, TUNNELS_INTERFACE };
}

/* The daemon that --as names, else @preferred if it is set up, else the other. */
int tunnels_open(Client *client, const Cli *cli, const Service *preferred, Error *error);
/* Calls @visit for the daemon that --as names, or else for each of hub and node that is set up. */
int tunnels_visit(const Cli *cli, int (*visit)(Client *client, const Cli *cli, Json *result, Error *error),
                  Json *result, Error *error);
/* The next descriptor of @reply, for the caller to own. */
int reply_take_fd(sd_bus_message *reply, Error *error);

typedef enum Note {
        NOTE_PROBLEM,
        NOTE_FAILED,
        NOTE_ENDED,
        NOTE_DAEMON_GONE,
} Note;

/* Waits for the daemon's next word on a foreground tunnel or share. */
Note note_read(int fd, Error *error);
