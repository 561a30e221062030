/* Follows presence by List and Watch, over the first hub's connection. Like a script, it keeps its cursor
 * whatever becomes of that hub or the relay. */

#include "bus.h"
#include "net/request.h"
#include "presence.pb-c.h"

#define METHOD(name) "/nfltr.presence.v1.Presence/" name
#define WAIT_MS 25000
#define RETRY_DELAY (3 * USEC_PER_SEC)

static struct {
        bool is_observing, is_asking;
        /* Empty if it has to list. */
        char cursor[2 * NAME_SIZE];
        /* By host, and empty for one that is not listed. */
        char instance_ids[HOSTS_MAX][NAME_SIZE];
} state;

static char *instance_of(const Presence__Peer *peer) {
        const Host *host = world.hosts;

        while (!streq(host->name, peer->name))
                host++;
        return state.instance_ids[host - world.hosts];
}

static void ask(void *userdata);

static void go_on(const char *cursor) {
        STRING_COPY(state.cursor, cursor);
        later(world.hubs, one_in(4) ? roll_span(USEC_PER_SEC) : 0, ask, NULL);
}

static void on_listed(const void *response, const Error *error, void *userdata) {
        const Presence__ListResponse *list = response;

        state.is_asking = false;
        if (error)
                return;

        memset(state.instance_ids, 0, sizeof(state.instance_ids));
        for (size_t i = 0; i < list->n_peers; i++)
                string_copy(instance_of(list->peers[i]), NAME_SIZE, list->peers[i]->instance_id);
        go_on(list->cursor);
}

static void take_event(const Presence__Event *event) {
        char *known = instance_of(event->peer);

        tally("presence: event");
        require(streq(known, event->kind == PRESENCE__EVENT_KIND__ARRIVED ? "" : event->peer->instance_id),
                "Presence has missed or repeated a change of %s.", event->peer->name);
        string_copy(known, NAME_SIZE,
                    event->kind == PRESENCE__EVENT_KIND__DEPARTED ? "" : event->peer->instance_id);
}

static void on_watched(const void *response, const Error *error, void *userdata) {
        const Presence__WatchResponse *watch = response;

        state.is_asking = false;
        if (error)
                return;

        if (watch->reset)
                tally("presence: reset");
        for (size_t i = 0; i < watch->n_events; i++)
                take_event(watch->events[i]);
        go_on(watch->reset ? "" : watch->cursor);
}

static void ask(void *userdata) {
        Manager *m = world.hubs->manager;
        Connection *connection = uplink_connection(m->member.uplink);
        const char *authorization = member_identity(&m->member)->authorization;
        Presence__WatchRequest watch = PRESENCE__WATCH_REQUEST__INIT;

        if (!connection || EXCHANGE(state.is_asking, true))
                return;

        watch.cursor = state.cursor;
        watch.wait_ms = WAIT_MS;
        if (isempty(state.cursor))
                (void) request_start(connection, &(CallHeaders) { METHOD("List"), authorization },
                                     &(Presence__ListRequest) PRESENCE__LIST_REQUEST__INIT,
                                     &presence__list_response__descriptor, on_listed, NULL);
        else
                (void) request_start(connection, &(CallHeaders) { METHOD("Watch"), authorization }, &watch,
                                     &presence__watch_response__descriptor, on_watched, NULL);
}

static void retry(void *userdata) {
        if (!state.is_asking && world.hubs->frozen_until <= world.now)
                later(world.hubs, 0, ask, NULL);
        later(NULL, RETRY_DELAY, retry, NULL);
}

void observer_plan(void) {
        memset(&state, 0, sizeof(state));
        state.is_observing = world.seed % 4 == 1;
        if (state.is_observing)
                later(NULL, 0, retry, NULL);
}

bool observer_is_up_to_date(void) {
        for (const Host *host = world.hubs; state.is_observing && host < world.hosts + world.n_hosts; host++)
                if (!streq(state.instance_ids[host - world.hosts], relay_instance_of(host)))
                        return false;
        return true;
}
