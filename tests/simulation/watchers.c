/* Monitors in a hub id of their own: who starts and stops them, their reader, and their audit. A monitor's
 * name and command are one letter, and each of its lines is that line's number. */

#include <inttypes.h>

#include "bus.h"
#include "hub/event-store.h"
#include "hub/monitors.h"

#define HUB_ID "monitors"
#define WATCHES_MAX 3
#define REFUSALS_MAX 10
#define RETRY_DELAY (3 * USEC_PER_SEC)

typedef struct Watch {
        Script script;
        unsigned n_refusals;
        bool is_promised, is_started, is_stop_due, was_stop_asked, is_stopped;
        char node[NAME_SIZE];
        /* What the reader has had. */
        uint64_t last_number;
        bool has_ended;
} Watch;

typedef struct Reading {
        uint64_t seq, number, n_dropped, text;
        char name;
        bool is_end;
        ErrorCode reason;
} Reading;

static struct {
        Watch watches[WATCHES_MAX];
        size_t n_watches;
        uint64_t last_seq;
        bool is_reading, was_restored;
} state;

#define FOREACH_WATCH(w) for (Watch *w = state.watches; (w) < state.watches + state.n_watches; (w)++)

static char name_of(const Watch *w) {
        return (char) ('a' + (w - state.watches));
}

Script *audit_monitor_launch(char name) {
        Script *script = &state.watches[name - 'a'].script;

        require(!EXCHANGE(script->has_started, true), "The monitor %c was launched twice.", name);
        return script;
}

static Hub *the_hub(Engine *e) {
        return model_ensure_hub(&e->model, HUB_ID);
}

static void on_started(sd_bus_message *m, const Error *error) {
        Watch *w = m->userdata;

        w->is_promised |= !error;
        w->is_started = !error && !one_in(4);
}

static void start(void *userdata) {
        _cleanup_json_ Json *json = json_new_object();
        Engine *e = manager_engine(world.hubs->manager);
        Watch *w = userdata;
        char name[] = { name_of(w), '\0' };
        Monitor *monitor;
        Error error;

        json_set_string(json, "name", name);
        json_set_string(json, "request_id", name);
        json_set_string(json, "command", name);
        if (state.was_restored || engine_start_monitor(e, the_hub(e), json, &monitor, &error) < 0) {
                w->is_started = ++w->n_refusals >= REFUSALS_MAX;
                return;
        }

        STRING_COPY(w->node, monitor->node->name);
        bus_reply((sd_bus_message) { .on_reply = on_started, .userdata = w });
}

static void on_stopped(sd_bus_message *m, const Error *error) {
        ((Watch *) m->userdata)->is_stopped = !error;
}

static void stop(void *userdata) {
        Engine *e = manager_engine(world.hubs->manager);
        Watch *w = userdata;
        Monitor *monitor;
        Error error;

        w->was_stop_asked = true;
        if (engine_find_monitor(the_hub(e), (char[]) { name_of(w), '\0' }, &monitor, &error) >= 0)
                engine_stop_monitor(e, monitor);
        bus_reply((sd_bus_message) { .on_reply = on_stopped, .userdata = w });
}

static bool has_call_to_make(const Watch *w) {
        return !w->is_started || (w->is_stop_due && !w->is_stopped);
}

static void attempt(void *userdata) {
        Watch *w = userdata;

        if (!has_call_to_make(w))
                return;

        if (world.hubs->frozen_until <= world.now)
                later(world.hubs, 0, w->is_started ? stop : start, w);
        later(NULL, RETRY_DELAY, attempt, w);
}

static void want_stop(void *userdata) {
        ((Watch *) userdata)->is_stop_due = true;
        attempt(userdata);
}

void watchers_plan(usec_t window) {
        memset(&state, 0, sizeof(state));
        state.n_watches = world.seed % 4 == 2 ? 1 + roll(WATCHES_MAX) : 0;

        FOREACH_WATCH(w) {
                usec_t start_time = roll(window + RETRY_DELAY),
                       stop_time = start_time + roll(2 * RUN_TIME_MAX);

                later(NULL, start_time, attempt, w);
                w->script.is_endless = one_in(2);
                if (w->script.is_endless || one_in(4))
                        later(NULL, stop_time, want_stop, w);
                world.calm = MAX(world.calm, world.now + stop_time);
        }
}

static void check_end(const Watch *w, const Reading *r) {
        bool is_excused = audit_is_excused(w->node, EXCUSE_LOST_RESULTS);

        tally(r->reason == ERROR_NONE    ? "monitor: exited" :
              r->reason == ERROR_STOPPED ? "monitor: stopped" :
                                           "monitor: failed");
        require(r->reason != ERROR_STOPPED || w->was_stop_asked, "The monitor %c was stopped unasked.",
                r->name);
        require(r->reason != ERROR_NODE_LOST || audit_is_excused(w->node, EXCUSE_ANY_FAILURE),
                "The monitor %c is node_lost, but nothing happened to its node.", r->name);
        require(!w->script.has_completed || is_excused || w->was_stop_asked ||
                        (r->reason == ERROR_NONE && r->number == w->script.n_lines + 1),
                "A line of the monitor %c, or its exit, was lost.", r->name);
}

static void check(const Reading *r) {
        Watch *w = &state.watches[r->name - 'a'];

        trace("delivers %" PRIu64 " of the monitor %c%s", r->number, r->name, r->is_end ? ", its end" : "");
        require(r->is_end || (r->text == r->number && r->number <= w->script.n_lines),
                "The monitor %c has a line under the wrong number.", r->name);
        if (state.was_restored || r->seq <= state.last_seq)
                return;

        require(!w->has_ended && r->number > w->last_number, "An event of the monitor %c came twice.",
                r->name);
        require(r->number == w->last_number + r->n_dropped + 1,
                "The monitor %c has a gap that is not counted.", r->name);
        for (uint64_t n = w->last_number + 1; n < r->number; n++)
                require(w->was_stop_asked || script_drops(&w->script, n),
                        "A line of the monitor %c was lost.", r->name);

        tally(r->n_dropped > 0 ? "monitor: event after a gap" : "monitor: event");
        state.last_seq = r->seq;
        w->last_number = r->number;
        w->has_ended = r->is_end;
        if (r->is_end)
                check_end(w, r);
}

static void on_acknowledged(sd_bus_message *m, const Error *error) {
        watchers_restart(world.hubs);
}

static void acknowledge(void *userdata) {
        Engine *e = manager_engine(world.hubs->manager);

        for (const Completion *c;
             (c = TAILQ_FIRST(&the_hub(e)->inbox)) && (c->seq <= state.last_seq || state.was_restored);)
                engine_acknowledge(e, the_hub(e), c->seq);
        bus_reply((sd_bus_message) { .on_reply = on_acknowledged });
}

static void on_read(sd_bus_message *m, const Error *error) {
        for (size_t i = 0; !error && i < m->deliveries.size / sizeof(Reading); i++)
                check((const Reading *) m->deliveries.memory + i);
        later(world.hubs, one_in(4) ? roll_span(20 * USEC_PER_SEC) : 0, acknowledge, NULL);
}

static void read_all_events(void *userdata) {
        Manager *m = world.hubs->manager;
        sd_bus_message reply = { .on_reply = on_read };
        const Hub *hub = the_hub(manager_engine(m));
        const Completion *c;

        require(hub->n_inbox <= state.n_watches * (MONITOR_UNREAD_MAX + 1),
                "Monitors have flooded the inbox.");
        TAILQ_FOREACH(c, &hub->inbox, inbox_link) {
                _cleanup_buffer_ Buffer text = {};

                load_event_text(m->db, c, 0, SIZE_MAX, &text);

                Reading r = { c->seq,
                              c->event->number,
                              c->event->n_dropped,
                              strtoull(buffer_string(&text), NULL, 10),
                              c->event->source[0],
                              streq(c->event->type, "end"),
                              c->reason };
                buffer_append(&reply.deliveries, BYTES(&r, sizeof(r)));
        }

        state.is_reading = hub->n_inbox > 0;
        if (state.is_reading)
                bus_reply(reply);
}

void watchers_read(Host *hub) {
        if (state.n_watches > 0 && hub == world.hubs && !EXCHANGE(state.is_reading, true))
                later(hub, roll_span(USEC_PER_SEC), read_all_events, NULL);
}

void watchers_restart(Host *hub) {
        state.is_reading &= hub != world.hubs;
        watchers_read(hub);
}

void watchers_excuse(Host *hub) {
        if (hub != world.hubs)
                return;

        /* The backup may be from before a stop. */
        state.was_restored = true;
        FOREACH_WATCH(w) {
                if (EXCHANGE(w->is_stopped, false))
                        later(NULL, 0, attempt, w);
        }
}

static bool is_node_gone(const char *name) {
        for (const Host *node = world.nodes; node < world.nodes + world.n_nodes; node++)
                if (streq(node->name, name) && node->is_running)
                        return false;
        return audit_is_excused(name, EXCUSE_LOST_RESULTS);
}

bool watchers_are_done(void) {
        FOREACH_WATCH(w) {
                if (has_call_to_make(w) ||
                    (w->is_promised && !w->has_ended && !state.was_restored && !is_node_gone(w->node)))
                        return false;
        }
        return true;
}
