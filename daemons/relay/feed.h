#pragma once

#include "base/names.h"
#include "relay/listing.h"

/* The recent changes in one account's presence. No I/O. Zero-initialise it: it keeps nothing until it has
 * given out a cursor. */

#define FEED_CHANGES_MAX 4096
#define FEED_MEMORY_MAX (8 * MIB)
#define FEED_WATCHERS_MAX 1024
#define FEED_BATCH_MAX 256
/* Of the peers in one answer. gRPC's clients take 4 MiB. */
#define PEERS_SIZE_MAX (3 * MIB)
#define CURSOR_SIZE (RANDOM_ID_SIZE + 21)

typedef struct Change {
        Listing *before, *after;
} Change;

typedef struct Watcher Watcher;
struct Watcher {
        /* It has seen this one and all before. */
        uint64_t revision;
        Labels filter;
        /* It has stopped waiting, and has something to read. This must not touch the feed. */
        void (*wake)(Watcher *watcher);
        bool is_waiting;
        LIST_ENTRY(Watcher) link;
};

typedef struct Feed {
        /* Tells this feed's cursors from those of other accounts and processes. */
        char epoch[RANDOM_ID_SIZE];
        /* A ring, which ends with the change of that revision. */
        Change *changes;
        uint64_t revision;
        size_t n_changes, memory;
        LIST_HEAD(, Watcher) watchers;
        size_t n_watchers;
} Feed;

/* Forgets all, so that its cursors are void. Nobody may be waiting. */
void feed_reset(Feed *feed);
/* Replaces a machine's listing with @next, which it takes over. Either may be NULL. */
void feed_publish(Feed *feed, Listing **current, Listing *next);

void feed_format_cursor(Feed *feed, uint64_t revision, char ret[static CURSOR_SIZE]);
/* Fails unless the history has all that follows @cursor. */
int feed_parse_cursor(const Feed *feed, const char *cursor, uint64_t *ret_revision);

/* Gives the watcher's next events, which point into the history, and moves it on. Returns how many, or
 * -ESTALE if it has fallen behind the history. */
int feed_read(const Feed *feed, Watcher *watcher, Presence__Event ret[static FEED_BATCH_MAX]);
/* For a watcher that has read all. */
int feed_wait(Feed *feed, Watcher *watcher, Error *error);
void feed_stop_waiting(Feed *feed, Watcher *watcher);
