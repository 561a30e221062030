/* When a node that says nothing is lost. */

#include "hub/engine-private.h"
#include "hub/monitors.h"
#include "member/uplink.h"

/* A longer gap means that this machine slept, or was cut off. */
#define RELAY_GAP_MAX (2 * HEARTBEAT_INTERVAL)

/* Only a relay that answers after a deadline shows that the silence was not ours. */
static bool has_passed(Engine *e, usec_t deadline, bool has_relay_answered, bool *needs_probe) {
        if (deadline > e->now)
                tick_by(e, deadline);
        else if (!has_relay_answered)
                *needs_probe = true;
        return deadline <= e->now && has_relay_answered;
}

static usec_t silence_start(const Engine *e, const Node *node) {
        return MAX(MAX(node->last_heard, e->relay_since), node->excused_until);
}

void engine_node_undialled(Engine *e, const char *name, bool is_undialled) {
        Node *node = model_node(&e->model, name);

        if (!node)
                return;

        usec_t start = silence_start(e, node);

        if (node->undialled_since > 0) {
                node->excused_until = start + usec_until(e->now, MAX(node->undialled_since, start));
                if (!node->is_lost)
                        tick_by(e, node->excused_until + e->lost_after);
        }
        node->undialled_since = is_undialled ? e->now : 0;
}

void check_silence(Engine *e, bool has_relay_answered) {
        bool needs_probe = false, has_lost = false;
        Node *node;

        if (e->relay_since == 0)
                return;

        TAILQ_FOREACH(node, &e->model.nodes, link) {
                usec_t grace = node->is_away ? MAX(AWAY_GRACE, e->lost_after) : e->lost_after;
                usec_t deadline = silence_start(e, node) + grace;

                /* A relay that keeps cutting the hub off must not keep a dead node's turns open for ever. */
                if (node->silence >= 2 * grace)
                        deadline = e->now;
                if (node->is_lost || node->undialled_since > 0 ||
                    !has_passed(e, deadline, has_relay_answered, &needs_probe))
                        continue;

                node->is_lost = has_lost = true;
                node->gone_since = MAX(node->last_heard, e->relay_since);
                drop_node(e, node);
                e->writes->save_node(e->store, node);
                suspect_turns_of(e, node);
                review_monitors_of(e, node);
                TAILQ_FOREACH_SAFE(turn, &node->turns, node_link)
                        if (turn->state != TURN_ENDED)
                                lose_turn(e, turn, false,
                                          node->is_away ? "stopped and did not come back" : "went silent");
        }

        if (has_lost) {
                review_doubt(e);
                review_queue(e);
        }
        if (needs_probe)
                e->actions->probe_relay(e->userdata);
}

bool relay_is_up(const Engine *e) {
        return e->relay_since > 0 && e->now - e->relay_heard <= RELAY_GAP_MAX;
}

void engine_relay_heard(Engine *e) {
        Node *node;

        if (!relay_is_up(e)) {
                e->relay_since = e->now;
                /* Schedules may have waited for this. */
                tick_by(e, e->now);
        } else
                TAILQ_FOREACH(node, &e->model.nodes, link)
                        if (node->undialled_since == 0)
                                node->silence += e->now - MAX(e->relay_heard, silence_start(e, node));

        e->relay_heard = e->now;
        chase_stamp(e);
        check_silence(e, true);
}

void engine_relay_down(Engine *e) {
        e->relay_since = 0;
}
