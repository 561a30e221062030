#include <inttypes.h>
#include <stdio.h>

#include "base/parse.h"
#include "relay/feed.h"

/* About what the allocations take besides their text. */
#define LISTING_OVERHEAD 256
#define LABEL_OVERHEAD 160

static size_t listing_memory(const Listing *listing) {
        return listing ? LISTING_OVERHEAD + listing->size + LABEL_OVERHEAD * listing->peer->n_labels : 0;
}

static size_t change_memory(const Change *change) {
        return listing_memory(change->before) + listing_memory(change->after);
}

static Change *change_at(const Feed *feed, uint64_t revision) {
        return &feed->changes[revision % FEED_CHANGES_MAX];
}

static void drop_oldest(Feed *feed) {
        Change *change = change_at(feed, feed->revision - --feed->n_changes);

        feed->memory -= change_memory(change);
        listing_unref(change->before);
        listing_unref(change->after);
}

void feed_reset(Feed *feed) {
        assert(feed->n_watchers == 0);

        while (feed->n_changes > 0)
                drop_oldest(feed);
        free(feed->changes);
        *feed = (Feed) {};
}

static Presence__EventKind kind_within(const Change *change, Labels filter) {
        bool was_in = listing_matches(change->before, filter);

        if (listing_matches(change->after, filter))
                return was_in ? PRESENCE__EVENT_KIND__UPDATED : PRESENCE__EVENT_KIND__ARRIVED;
        return was_in ? PRESENCE__EVENT_KIND__DEPARTED : PRESENCE__EVENT_KIND__EVENT_KIND_UNSPECIFIED;
}

static void record(Feed *feed, Change change) {
        feed->memory += change_memory(&change);
        while (feed->n_changes == FEED_CHANGES_MAX || feed->memory > FEED_MEMORY_MAX)
                drop_oldest(feed);
        *change_at(feed, ++feed->revision) = change;
        feed->n_changes++;

        LIST_FOREACH_SAFE(w, &feed->watchers, link) {
                if (kind_within(&change, w->filter) == PRESENCE__EVENT_KIND__EVENT_KIND_UNSPECIFIED) {
                        w->revision = feed->revision;
                        continue;
                }
                feed_stop_waiting(feed, w);
                w->wake(w);
        }
}

void feed_publish(Feed *feed, Listing **current, Listing *next) {
        Listing *before = EXCHANGE(*current, next);

        if (!feed->changes || (before && next && proto_equal(before->peer, next->peer)))
                listing_unref(before);
        else
                record(feed, (Change) { before, listing_ref(next) });
}

void feed_format_cursor(Feed *feed, uint64_t revision, char ret[static CURSOR_SIZE]) {
        if (!feed->changes) {
                feed->changes = new0(Change, FEED_CHANGES_MAX);
                random_id_make(feed->epoch);
        }
        snprintf(ret, CURSOR_SIZE, "%s-%" PRIu64, feed->epoch, revision);
}

int feed_parse_cursor(const Feed *feed, const char *cursor, uint64_t *ret_revision) {
        const char *rest = feed->changes ? startswith(cursor, feed->epoch) : NULL;

        if (!rest || *rest != '-')
                return -ESTALE;
        return parse_unsigned(rest + 1, feed->revision - feed->n_changes, feed->revision, ret_revision);
}

int feed_read(const Feed *feed, Watcher *w, Presence__Event ret[static FEED_BATCH_MAX]) {
        size_t size = 0;
        int n = 0;

        if (w->revision < feed->revision - feed->n_changes)
                return -ESTALE;

        while (w->revision < feed->revision && n < FEED_BATCH_MAX && size < PEERS_SIZE_MAX) {
                const Change *change = change_at(feed, ++w->revision);
                Presence__EventKind kind = kind_within(change, w->filter);

                if (kind == PRESENCE__EVENT_KIND__EVENT_KIND_UNSPECIFIED)
                        continue;

                const Listing *shown =
                        kind == PRESENCE__EVENT_KIND__DEPARTED ? change->before : change->after;

                ret[n++] = (Presence__Event) { PROTOBUF_C_MESSAGE_INIT(&presence__event__descriptor),
                                               w->revision, kind, shown->peer };
                size += shown->size;
        }
        return n;
}

int feed_wait(Feed *feed, Watcher *w, Error *error) {
        if (feed->n_watchers >= FEED_WATCHERS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "An account has at most %d watches that wait. Close some.",
                                 FEED_WATCHERS_MAX);

        w->is_waiting = true;
        LIST_INSERT_HEAD(&feed->watchers, w, link);
        feed->n_watchers++;
        return 0;
}

void feed_stop_waiting(Feed *feed, Watcher *w) {
        if (!EXCHANGE(w->is_waiting, false))
                return;

        LIST_REMOVE(w, link);
        feed->n_watchers--;
}
