#pragma once

#include "net/poller.h"

/* What an account's calls and connections may hold together. Past it, the longest stalled call is cut. */
#define ACCOUNT_BYTES_MAX (256 * MIB)

/* What a machine, or a whole account, takes of a relay. It lives until the last charge to it has ended. */
typedef struct Tally Tally;
struct Tally {
        size_t n_ref;
        /* Of a machine. Whatever is charged to the machine is charged to this too. */
        Tally *account;
        size_t n_calls, n_connections;

        /* The rest is kept only for an account, by fairness.c. */
        size_t n_bytes;
        /* Calls that hold bytes, the longest stalled first. */
        TAILQ_HEAD(, Call) holders;
        WatchGroup watches;
};

/* @account is NULL for an account's own. */
Tally *tally_new(Tally *account);
Tally *tally_ref(Tally *tally);
Tally *tally_unref(Tally *tally);
void tally_count_connections(Tally *machine, int change);
