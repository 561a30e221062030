#pragma once

#include "relay/api.h"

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
} Client;

/* Accepts connections, authenticates each call, and hands it to its method. */
int server_start(Manager *m, Error *error);
void server_stop(Manager *m);

Client *client_ref(Client *c);
void client_unref(Client *c);
/* See exchange_charge(). */
int client_vouch(Client *c, Call *call, Tally *tally, Error *error);

extern const Error unknown_key, no_such_method;
