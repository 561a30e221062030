#pragma once

#include "relay/manager.h"

typedef struct Client {
        /* First, so that a stranger leads to its client. */
        Stranger stranger;
        Manager *manager;
        TAILQ_ENTRY(Client) link;
        Connection *connection;
        sd_event_source *timer;
        /* Counts connections in the order of their arrival. */
        uint64_t serial;

        /* What a stranger's calls have cost. */
        unsigned cost;
        /* The first valid key on the connection, its machine's share, and its account. */
        Key key_hash;
        Share *share;
        const Account *account;
} Client;

/* Accepts connections, authenticates each call, and hands it to its method. */
int server_start(Manager *m, Error *error);
void server_stop(Manager *m);

/* Of every message that the relay reads, as opposed to those that it forwards. */
#define REQUEST_SIZE_MAX KIB

extern const Error unknown_key, no_such_method;
/* What to tell a client whose message frame_take() gave @result for. */
const Error *bad_message(int result);
