#pragma once

#include <netinet/in.h>

#include "relay/api.h"

/* From connecting to the first call with a valid key. */
#define STRANGER_TIMEOUT (10 * USEC_PER_SEC)

typedef struct Client {
        /* First, so that a stranger leads to its client. */
        Stranger stranger;
        Manager *manager;
        /* Its calls may still be served after its connection has been closed, which is then NULL. */
        size_t n_ref;
        TAILQ_ENTRY(Client) link;
        Connection *connection;
        sd_event_source *timer;
        /* Counts connections in the order of their arrival. */
        uint64_t serial;

        /* What a stranger's calls have cost. */
        unsigned cost;
        /* The first valid key on the connection, its machine's share, and its account. */
        Key key_hash;
        Tally *tally;
        Account *account;
        /* It has shown no key, but a service knows it. */
        bool is_vouched_for;
        /* An exchange waits until then, so silence is no sign that the client is gone. */
        usec_t busy_until;

        /* The connection's. */
        int fd;
        /* Open requests to shares, during which silence is no sign either. */
        size_t n_visits;
} Client;

/* Accepts connections, authenticates each call, and hands it to its method. */
int server_start(Manager *m, Error *error);
void server_stop(Manager *m);
/* Takes over a new connection. */
void server_take(Manager *m, int fd);

Client *client_ref(Client *c);
void client_unref(Client *c);
/* See exchange_charge(). */
int client_vouch(Client *c, Call *call, Tally *tally, Error *error);
/* A visit holds a reference. */
Client *client_begin_visit(Client *c);
void client_end_visit(Client *c);

extern const Error unknown_key, no_such_method;
