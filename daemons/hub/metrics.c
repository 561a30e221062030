#include "hub/metrics.h"
#include "hub/views.h"

void tally_add(Totals *tally, Worker__State state, ErrorCode reason, usec_t duration) {
        /* A node may send any number. */
        if ((size_t) state >= ELEMENTSOF(tally->by_state))
                state = WORKER__STATE__STATE_FAILED;

        tally->by_state[state]++;
        tally->by_reason[reason] += state == WORKER__STATE__STATE_FAILED;
        histogram_add(&tally->durations, duration);
}

static void add_nodes(Metrics *out, const Model *model) {
        static char *const states[] = { "connected", "draining", "away", "unreachable", NULL };
        uint64_t n_free = 0;
        const Node *node;

        metrics_begin(out, "nodes", "Nodes, by state.");
        STRV_FOREACH(state, states) {
                uint64_t n = 0;

                TAILQ_FOREACH(node, &model->nodes, link)
                        n += node->offer && streq(node_state(node), *state);
                metrics_sample(out, "state", *state, n);
        }

        TAILQ_FOREACH(node, &model->nodes, link)
                if (node->is_connected && !node->offer->is_draining)
                        n_free += node_free_slots(node);
        metrics_add(out, "free_slots", n_free, "How many more agents the connected nodes can run.");
}

static void add_turns(Metrics *out, const Model *model) {
        uint64_t n_queued = 0, n_unread = 0;
        usec_t now = steady_now(), oldest = now;
        const Turn *turn;
        const Hub *hub;

        TAILQ_FOREACH(turn, &model->queue, queue_link) {
                n_queued++;
                oldest = MIN(oldest, turn->created);
        }
        TAILQ_FOREACH(hub, &model->hubs, link)
                n_unread += hub->n_inbox;

        metrics_add(out, "turns_queued", n_queued, "Turns that wait for a node.");
        metrics_add(out, "oldest_queued_turn_age_seconds", (now - oldest) / USEC_PER_SEC,
                    "How long ago the oldest of those was asked for.");
        metrics_add(out, "turns_running", model->n_open_turns - n_queued,
                    "Turns that a node has been given.");
        metrics_add(out, "completions_unread", n_unread, "Results that nobody has collected.");
}

static void add_tally(Metrics *out, const Totals *tally) {
        metrics_begin(out, "turns_ended_total", "Turns that have ended, by outcome.");
        for (Worker__State state = 0; state < ELEMENTSOF(tally->by_state); state++)
                metrics_sample(out, "state", state_name(state), tally->by_state[state]);

        metrics_begin(out, "turn_failures_total", "Failed turns, by error code.");
        for (ErrorCode code = ERROR_NONE + 1; error_info(code); code++)
                metrics_sample(out, "reason", error_name(code), tally->by_reason[code]);

        metrics_add_histogram(out, "turn_duration_seconds", &tally->durations,
                              "From asking for a turn to its outcome.");
}

int hub_method_metrics(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_(metrics_done) Metrics out = { "hub" };
        const Manager *m = userdata;

        member_add_metrics(&m->member, &out);
        add_nodes(&out, &m->engine.model);
        add_turns(&out, &m->engine.model);
        add_tally(&out, &m->tally);
        metrics_add_store(&out);
        return sd_bus_reply_method_return(call, "s", buffer_string(&out.text));
}
