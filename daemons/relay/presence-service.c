#include "relay/presence-service.h"

#define PRESENCE_METHOD(name) "/nfltr.presence.v1.Presence/" name
#define WATCH_TIMEOUT_MAX (25 * USEC_PER_SEC)

static int serve_list(Exchange *x, const void *message, Error *error) {
        _cleanup_free_ Presence__Peer **peers = new0(Presence__Peer *, x->account->n_machines);
        Presence__ListResponse list = PRESENCE__LIST_RESPONSE__INIT;
        const Presence__ListRequest *request = message;
        Labels filter = LABELS_OF(request, labels);
        char cursor[CURSOR_SIZE];
        const Machine *machine;
        size_t size = 0;

        if (labels_verify(filter, error) < 0)
                return -EINVAL;

        feed_format_cursor(&x->account->feed, x->account->feed.revision, cursor);
        list.cursor = cursor;
        list.peers = peers;

        TAILQ_FOREACH(machine, &x->account->machines, link) {
                if (machine->position < request->page || !listing_matches(machine->listing, filter))
                        continue;
                if ((size += machine->listing->size) > PEERS_SIZE_MAX) {
                        list.next_page = machine->position;
                        break;
                }
                peers[list.n_peers++] = machine->listing->peer;
        }

        exchange_answer(x, &list);
        return 0;
}

typedef struct Watch {
        Watcher watcher;
        Exchange *x;
} Watch;

/* @n_events is what feed_read() gave. */
static void answer_watch(Exchange *x, const Watcher *watcher, Presence__Event *events, int n_events) {
        Presence__WatchResponse response = PRESENCE__WATCH_RESPONSE__INIT;
        Presence__Event *pointers[FEED_BATCH_MAX];
        Feed *feed = &x->account->feed;
        char cursor[CURSOR_SIZE];

        for (int i = 0; i < n_events; i++)
                pointers[response.n_events++] = &events[i];
        response.events = pointers;
        response.reset = n_events < 0;
        response.cursor = cursor;
        feed_format_cursor(feed, response.reset ? feed->revision : watcher->revision, cursor);
        exchange_answer(x, &response);
}

static void on_watch_over(Exchange *x) {
        _cleanup_free_ Watch *watch = x->userdata;
        Presence__Event events[FEED_BATCH_MAX];

        feed_stop_waiting(&x->account->feed, &watch->watcher);
        if (x->call)
                answer_watch(x, &watch->watcher, events,
                             feed_read(&x->account->feed, &watch->watcher, events));
        else
                exchange_answer(x, NULL);
}

/* Changes that come together then share an answer. */
static void wake(Watcher *watcher) {
        exchange_wait(container_of(watcher, Watch, watcher)->x, 0, on_watch_over);
}

static int serve_watch(Exchange *x, const void *message, Error *error) {
        const Presence__WatchRequest *request = message;
        Watcher watcher = { .filter = LABELS_OF(request, labels), .wake = wake };
        Presence__Event events[FEED_BATCH_MAX];
        Feed *feed = &x->account->feed;

        if (labels_verify(watcher.filter, error) < 0)
                return -EINVAL;

        int n = feed_parse_cursor(feed, request->cursor, &watcher.revision) < 0 ?
                        -ESTALE :
                        feed_read(feed, &watcher, events);
        if (n != 0 || request->wait_ms == 0) {
                answer_watch(x, &watcher, events, n);
                return 0;
        }

        _cleanup_free_ Watch *watch = new0(Watch, 1);

        *watch = (Watch) { watcher, x };
        if (feed_wait(feed, &watch->watcher, error) < 0) {
                exchange_end(x, NULL, error, 429, NULL);
                return 0;
        }

        x->userdata = TAKE_PTR(watch);
        exchange_wait(x, MIN(request->wait_ms * USEC_PER_MSEC, WATCH_TIMEOUT_MAX), on_watch_over);
        return 0;
}

static int serve_update_labels(Exchange *x, const void *message, Error *error) {
        Machine *machine = x->caller;
        Listing *updated;

        if (!machine->listing)
                return error_set(error, ERROR_AGENT_OFFLINE,
                                 "Only a machine that has a session has labels.");
        if (listing_update(machine->listing, message, &updated, error) < 0)
                return -EINVAL;

        feed_publish(&x->account->feed, &machine->listing, updated);
        exchange_answer(x, updated->peer);
        return 0;
}

const ApiMethod presence_methods[] = {
        { PRESENCE_METHOD("List"), "GET /v1/presence", &presence__list_request__descriptor, ANY_KEY,
          serve_list, LABELS_MESSAGE_SIZE_MAX },
        { PRESENCE_METHOD("Watch"), "GET /v1/presence/events", &presence__watch_request__descriptor, ANY_KEY,
          serve_watch, LABELS_MESSAGE_SIZE_MAX },
        { PRESENCE_METHOD("UpdateLabels"), "POST /v1/presence/labels",
          &presence__update_labels_request__descriptor, ANY_MACHINE, serve_update_labels,
          LABELS_MESSAGE_SIZE_MAX },
        {},
};
