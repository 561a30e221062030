#pragma once

#include "net/poller.h"

/* What a machine, or a whole account, takes of a daemon. It lives until the last charge to it has ended. */
typedef struct Tally Tally;
struct Tally {
        size_t n_ref;
        /* Of a machine. Whatever is charged to the machine is charged to this too. */
        Tally *account;
        size_t n_calls, n_connections;

        /* The rest is kept only for an account, by fairness.c. */
        size_t n_bytes;
        /* Past this, the longest stalled call is cut. */
        size_t n_bytes_max;
        /* Calls that hold bytes, the longest stalled first. */
        TAILQ_HEAD(, Call) holders;
        WatchGroup watches;
};

/* @account is NULL for an account's own. */
Tally *tally_new(Tally *account);
/* For a hub or node, which has no accounts: it is the only machine of one that may hold this much. */
Tally *tally_new_alone(size_t n_bytes_max);
Tally *tally_ref(Tally *tally);
Tally *tally_unref(Tally *tally);
void tally_count_connections(Tally *machine, int change);
