#pragma once

#include "launcher/operation.h"

/* The node's connections. Whoever can connect is trusted to ask, but not to ask correctly. */
typedef struct Server {
        Launcher *launcher;
        Listener *listener;
        TAILQ_HEAD(, Connection) connections;
        unsigned n_connections;
} Server;

/* Call server_done() after a failure too, and only once the loop has ended. */
int server_init(Server *server, Launcher *launcher, Error *error);
void server_done(Server *server);
