/* The queue: which turn goes to which node, and when waiting for one ends. */

#include "hub/engine-private.h"

#define NODES_EXPLAINED_MAX 8

bool turn_fits(const Turn *turn, const Node *node, Buffer *why) {
        const Turn *previous = TAILQ_PREV(turn, TurnList, link);

        if (previous && agent_home(turn->agent) != node) {
                if (why)
                        buffer_printf(why, "the agent's session is not there");
                return false;
        }
        return !turn->is_suspect && node->offer &&
               constraints_fit(&turn->agent->constraints, node->name, node->offer, why);
}

static bool may_place(Engine *e, Turn *turn, const Node *node) {
        /* A turn that the hub gave up may still be using the workspace. */
        for (const Turn *earlier = turn; (earlier = TAILQ_PREV(earlier, TurnList, link));)
                if (earlier->is_owed)
                        return false;

        return turn_deadline(turn) > e->now && clear_doubt(e, turn, node);
}

/* A suspect turn waits only for a node to claim it. */
static usec_t queue_deadline(const Turn *turn) {
        if (turn->unmatched_since == 0 || (turn_deadline(turn) != USEC_INFINITY && !turn->is_suspect))
                return turn_deadline(turn);
        return turn->unmatched_since + MATCH_TIMEOUT;
}

/* The choice and the node's ledger id are committed before the dispatch leaves. */
static void assign(Engine *e, Turn *turn, Node *node) {
        turn_set_state(&e->model, turn, TURN_PLACED);
        turn_set_node(turn, node, true);
        STRING_COPY(turn->ledger_id, node->ledger_id);
        turn->attempt++;
        turn->unmatched_since = 0;
        turn->awaits_stamp = false;

        turn_reached(e, turn, MILESTONE_PLACED);
        e->writes->save_turn(e->store, turn);
        turn_drive(e, turn);
}

/* A turn that a node has fitted keeps waiting through a restart or drain of that node, or a restart of the
 * relay. A new one waits for a node that the hub has yet to dial. */
static bool matches(const Turn *turn, const Node *node, bool was_matched) {
        if (!node)
                return false;

        bool is_expected = (was_matched || node->undialled_since > 0) && !node->is_lost;

        return ((node->is_connected && !node->offer->is_draining) || is_expected) &&
               turn_fits(turn, node, NULL);
}

static void review_match(Engine *e, Turn *turn, bool is_new) {
        bool was_matched = !is_new && turn->unmatched_since == 0;

        if (!matches(turn, turn->match, was_matched))
                TAILQ_FOREACH(turn->match, &e->model.nodes, link)
                        if (matches(turn, turn->match, was_matched))
                                break;

        if (turn->match)
                turn->unmatched_since = 0;
        else if (turn->unmatched_since == 0)
                turn->unmatched_since = e->now;
        tick_by(e, queue_deadline(turn));
}

/* The machine that a soft pin names, and then the one with the most room. */
static Node *choose_node(const Engine *e, const Turn *turn) {
        Node *best = NULL, *node = model_node(&e->model, turn->agent->constraints.machine);
        unsigned n_best = 0;

        if (node && node_free_slots(node) > 0 && turn_fits(turn, node, NULL))
                return node;

        TAILQ_FOREACH(node, &e->model.nodes, link)
                if (node_free_slots(node) > n_best && turn_fits(turn, node, NULL))
                        n_best = node_free_slots(best = node);
        return best;
}

bool try_to_place(Engine *e, Turn *turn) {
        Node *best = choose_node(e, turn);

        if (!best || !may_place(e, turn, best))
                return false;

        assign(e, turn, best);
        return true;
}

void place_turn(Engine *e, Turn *turn) {
        if (!try_to_place(e, turn))
                review_match(e, turn, turn->attempt == 0);
}

void fill_node(Engine *e, Node *node) {
        TAILQ_FOREACH_SAFE(turn, &e->model.queue, queue_link) {
                if (node_free_slots(node) == 0)
                        return;
                if (!is_awaited(turn->awaited) && turn_fits(turn, node, NULL) && may_place(e, turn, node))
                        assign(e, turn, node);
        }
}

void review_queue(Engine *e) {
        Turn *turn;

        TAILQ_FOREACH(turn, &e->model.queue, queue_link)
                review_match(e, turn, false);
}

void review_queue_for(Engine *e, const Node *node) {
        Turn *turn;

        TAILQ_FOREACH(turn, &e->model.queue, queue_link)
                if (turn->match || matches(turn, node, false))
                        review_match(e, turn, false);
                else
                        tick_by(e, queue_deadline(turn));
}

static void fail_unmatched(Engine *e, Turn *turn) {
        _cleanup_buffer_ Buffer why = {};
        size_t n_connected = 0;
        const Node *node;
        Error error;

        if (turn->is_suspect)
                return turn_conclude(
                        e, turn, WORKER__STATE__STATE_FAILED, ERROR_NODE_LOST,
                        "The hub restarted, and cannot confirm that this turn never ran: a node "
                        "has not come back, or the hub's store is an older copy.");
        if (e->relay_since == 0)
                return turn_conclude(e, turn, WORKER__STATE__STATE_FAILED, ERROR_TRANSPORT_UNAVAILABLE,
                                     "The hub is not connected to its relay. See `nfltrctl status`.");

        TAILQ_FOREACH(node, &e->model.nodes, link)
                if (node->is_connected && ++n_connected <= NODES_EXPLAINED_MAX) {
                        buffer_printf(&why, " %s (", node->name);
                        if (turn_fits(turn, node, &why))
                                buffer_printf(&why, "it is draining");
                        buffer_printf(&why, ")");
                }
        if (n_connected > NODES_EXPLAINED_MAX)
                buffer_printf(&why, " and %zu more", n_connected - NODES_EXPLAINED_MAX);

        (void) error_set(&error, ERROR_NO_WORKER,
                         "no connected worker satisfies constraints %.500s. Connected:%s.",
                         json_format(turn->agent->constraints.json),
                         n_connected > 0 ? buffer_string(&why) : " no node");
        turn_conclude(e, turn, WORKER__STATE__STATE_FAILED, error.code, error.message);
}

void expire_queue(Engine *e) {
        TAILQ_FOREACH_SAFE(turn, &e->model.queue, queue_link)
                if (queue_deadline(turn) > e->now)
                        tick_by(e, queue_deadline(turn));
                else if (turn->unmatched_since != 0)
                        fail_unmatched(e, turn);
                else
                        turn_conclude(e, turn, WORKER__STATE__STATE_CANCELLED, ERROR_MAX_RUNTIME_EXCEEDED,
                                      "The turn reached its timeout while it waited for a free slot.");
}
