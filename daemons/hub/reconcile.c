/* What nodes say. */

#include "base/text.h"
#include "hub/engine-private.h"
#include "hub/monitors.h"

#define OFFER_SIZE_MAX (96 * KIB)

void send_acknowledge(Engine *e, const Node *node, const char *turn_id) {
        Channel__Acknowledge acknowledge = CHANNEL__ACKNOWLEDGE__INIT;

        acknowledge.turn_id = (char *) turn_id;
        e->actions->send(e->userdata, node, MESSAGE(ACKNOWLEDGE, acknowledge, &acknowledge));
}

void send_archive(Engine *e, const Node *node, const char *agent_id) {
        Channel__Archive archive = CHANNEL__ARCHIVE__INIT;

        archive.agent_id = (char *) agent_id;
        if (node->is_connected)
                e->actions->send(e->userdata, node, MESSAGE(ARCHIVE, archive, &archive));
}

void drop_node(Engine *e, Node *node) {
        node->is_connected = false;
        e->actions->disconnect(e->userdata, node);
}

void lose_turn(Engine *e, Turn *turn, bool is_final, const char *what_happened) {
        _cleanup_free_ char *message = xasprintf("The node %s %s. The turn may have done some of its work.",
                                                 turn->node->name, what_happened);

        turn->is_lost = turn->usage.cost_unreported = true;
        if (is_final)
                turn_set_node(turn, turn->node, false);

        if (turn->state == TURN_ENDED) {
                e->writes->save_turn(e->store, turn);
                return review_settled(e, turn->agent);
        }

        turn->agent->hub->usage.cost_unreported = true;

        if (turn->stop_reason != ERROR_NONE)
                turn_conclude(e, turn, WORKER__STATE__STATE_CANCELLED, turn->stop_reason,
                              turn->stop_message);
        else
                turn_conclude(e, turn, WORKER__STATE__STATE_FAILED, ERROR_NODE_LOST, message);
}

void engine_node_present(Engine *e, const char *name) {
        if (!model_node(&e->model, name))
                model_ensure_node(&e->model, name)->last_heard = e->now;
}

void engine_node_connected(Engine *e, const Principal *peer) {
        Node *node = model_ensure_node(&e->model, peer->name);
        size_t n = 0, n_max = node->has_reported ? 0 : e->model.n_open_turns;
        _cleanup_free_ char(*prefixes)[TURN_PREFIX_LENGTH + 1] =
                must(reallocarray(NULL, n_max + 1, sizeof(*prefixes)));
        _cleanup_free_ char **pointers = must(reallocarray(NULL, n_max + 1, sizeof(char *)));
        Channel__Reconcile reconcile = CHANNEL__RECONCILE__INIT;

        for (Turn *turn = TAILQ_FIRST(&e->model.doubtful); turn && n < n_max;
             turn = TAILQ_NEXT(turn, doubt_link), n++) {
                pointers[n] = memcpy(prefixes[n], turn->id, TURN_PREFIX_LENGTH);
                prefixes[n][TURN_PREFIX_LENGTH] = '\0';
        }

        node->key = peer->key;
        node->is_connected = false;
        reconcile.doubtful_turns = pointers;
        reconcile.n_doubtful_turns = n;
        e->actions->send(e->userdata, node, MESSAGE(RECONCILE, reconcile, &reconcile));
}

void engine_node_disconnected(Engine *e, Node *node) {
        node->is_connected = false;
}

void engine_node_revoked(Engine *e, Node *node) {
        drop_node(e, node);
        suspect_turns_of(e, node);
        node->is_lost = true;
        node->offer = proto_free(node->offer);
        e->writes->save_node(e->store, node);

        /* Each may archive others of this list. */
        for (Turn *turn; (turn = TAILQ_FIRST(&node->turns));)
                lose_turn(e, turn, true, "was revoked");
        review_monitors_of(e, node);
        review_doubt(e);
        review_queue(e);
}

static bool offer_is_valid(const Channel__Offer *offer) {
        return offer && offer->max_agents <= AGENTS_PER_NODE_MAX &&
               offer->foreign_agents <= AGENTS_PER_NODE_MAX &&
               channel__offer__get_packed_size(offer) <= OFFER_SIZE_MAX;
}

/* Returns true if more has changed than the load. */
static bool take_offer(Engine *e, Node *node, const Channel__Offer *offer) {
        Channel__Offer unloaded = *offer;

        unloaded.foreign_agents = node->offer ? node->offer->foreign_agents : 0;
        bool is_new = node->is_lost || !node->offer || !proto_equal(&unloaded, node->offer);

        if (is_new)
                node->arrival = ++e->n_arrivals;
        proto_free(EXCHANGE(node->offer, proto_duplicate(offer)));
        node->is_full = false;
        return is_new;
}

/* The store is older than what happened: @node has this turn, whatever the store says. */
static void claim(Engine *e, Turn *turn, Node *node) {
        /* One that is still being prepared there must stay so that it can be dispatched again. */
        if (turn->state == TURN_RUNNING || turn->node == node || (turn->state == TURN_ENDED && turn->node))
                return;

        /* If that is true, the other node has a refusal on record. No node takes a turn from another. */
        if (turn->node && turn->node != node) {
                turn->claimant = node;
                return suspect_turn(e, turn);
        }

        if (turn->state != TURN_ENDED)
                turn_set_state(&e->model, turn, TURN_RUNNING);
        turn_set_node(turn, node, true);
        STRING_COPY(turn->ledger_id, node->ledger_id);
        review_settled(e, turn->agent);
        turn_changed(e, turn);
}

/* A turn that the store has never heard of still has a result to deliver. */
static Turn *adopt(Engine *e, const Node *node, const Channel__TurnReference *reference) {
        Agent *agent = model_agent(&e->model, reference->agent_id);
        const Turn *latest = agent ? agent_latest_turn(agent) : NULL;
        Constraints constraints;
        Error error;

        if (!turn_is_ours(e, reference) || e->writes->is_archived_suspect(e->store, reference->turn_id) ||
            e->model.n_open_turns >= OPEN_TURNS_MAX ||
            (latest && (agent_home(agent) != node || reference->number <= latest->number)))
                return NULL;

        if (!agent) {
                Hub *hub = model_ensure_hub(&e->model, reference->hub_id);

                (void) constraints_init(&constraints, NULL, &error);
                agent = model_add_agent(&e->model, hub, reference->agent_id, &constraints,
                                        "(recovered from its node)");
                e->writes->save_agent(e->store, agent);
        }
        return model_add_turn(&e->model, agent, reference->turn_id, MAX(reference->number, 1U), e->now);
}

static void reconcile_turns(Engine *e, Node *node, const Channel__Report *report) {
        /* Only a hub that has just started can have forgotten turns. */
        unsigned n_adoptable = node->has_reported ? 0 : AGENTS_PER_NODE_MAX;
        Turn *turn;

        /* A new ledger knows nothing of what the old one started, so nothing is sent to it again. */
        TAILQ_FOREACH_SAFE(owed, &node->turns, node_link)
                if (!streq(owed->ledger_id, node->ledger_id))
                        lose_turn(e, owed, true, "has lost its ledger");

        for (size_t i = 0; i < report->n_accepted_turns; i++)
                if ((turn = model_turn(&e->model, report->accepted_turns[i])) && turn->is_doubtful)
                        claim(e, turn, node);

        for (size_t i = 0; i < report->n_open_turns; i++) {
                const Channel__TurnReference *reference = report->open_turns[i];

                if (reference->is_monitor || strv_contains(node->archived, reference->agent_id))
                        continue;

                turn = model_turn(&e->model, reference->turn_id);
                if (!turn && n_adoptable > 0 && (turn = adopt(e, node, reference)))
                        n_adoptable--;
                if (turn && (!turn->node || turn->node == node))
                        claim(e, turn, node);
                if (!turn || (turn->node != node && turn->claimant != node) || !turn->is_owed)
                        send_acknowledge(e, node, reference->turn_id);
        }

        TAILQ_FOREACH(turn, &node->turns, node_link)
                turn_drive(e, turn);
}

static void on_report(Engine *e, Node *node, const Channel__Report *report) {
        if (!random_id_is_valid(report->ledger_id) || !offer_is_valid(report->offer))
                return drop_node(e, node);

        /* What its old ledger had is gone. */
        if (!isempty(node->ledger_id) && !streq(node->ledger_id, report->ledger_id))
                suspect_turns_of(e, node);

        (void) take_offer(e, node, report->offer);
        STRING_COPY(node->ledger_id, report->ledger_id);
        node->is_connected = true;
        node->is_away = node->is_lost = false;
        tick_by(e, e->now + e->lost_after);
        e->writes->save_node(e->store, node);

        STRV_FOREACH(agent_id, node->archived)
                send_archive(e, node, *agent_id);
        reconcile_turns(e, node, report);
        reconcile_monitors(e, node, report);
        node->has_reported = true;

        review_doubt(e);
        fill_node(e, node);
        review_queue_for(e, node);
}

static void on_offer(Engine *e, Node *node, const Channel__Offer *offer) {
        if (!offer_is_valid(offer))
                return drop_node(e, node);

        if (take_offer(e, node, offer)) {
                e->writes->save_node(e->store, node);
                review_queue_for(e, node);
        }
        fill_node(e, node);
}

/* A refusal is durable, so this is the one case in which a turn may move. */
static void on_refusal(Engine *e, Node *node, const Channel__Refusal *refusal) {
        Turn *turn = model_turn(&e->model, refusal->turn_id);

        if (!turn || turn->node != node || turn->state != TURN_PLACED || refusal->attempt < turn->attempt ||
            !refusal->failure)
                return;

        ErrorCode code = error_from_name(refusal->failure->code) ?: ERROR_INTERNAL;
        _cleanup_free_ char *message =
                text_line(bytes_from_string(refusal->failure->message), ERROR_SIZE_MAX);
        bool may_move = code == ERROR_AT_CAPACITY || code == ERROR_WORKER_DRAINED;

        turn->attempt = refusal->attempt;
        turn_set_node(turn, may_move ? NULL : node, false);

        if (may_move && turn->claimant && !turn->claimant->is_lost) {
                claim(e, turn, turn->claimant);
                turn_drive(e, turn);
        } else if (turn->stop_reason != ERROR_NONE)
                turn_conclude(e, turn, WORKER__STATE__STATE_CANCELLED, turn->stop_reason,
                              turn->stop_message);
        else if (!may_move)
                turn_conclude(e, turn, WORKER__STATE__STATE_FAILED, code, message);
        else {
                node->is_full = true;
                turn_set_state(&e->model, turn, TURN_QUEUED);
                e->writes->save_turn(e->store, turn);
                place_turn(e, turn);
        }
        fill_node(e, node);
}

static void on_bundle_request(Engine *e, Node *node, const Channel__BundleRequest *request) {
        const Turn *turn = model_turn(&e->model, request->turn_id);
        Channel__BundlePiece piece = CHANNEL__BUNDLE_PIECE__INIT;
        _cleanup_buffer_ Buffer data = {};

        /* A node gets a repository only for a turn that it has. */
        if (!turn || turn->node != node || !turn->is_owed || !turn->agent->constraints.local_id)
                return;

        e->writes->load_bundle_piece(e->store, turn->agent->constraints.local_id, request->tip,
                                     request->offset, &data);
        piece.request = (Channel__BundleRequest *) request;
        piece.data = proto_field(buffer_bytes(&data));
        e->actions->send(e->userdata, node, MESSAGE(BUNDLE_PIECE, bundle_piece, &piece));
}

static void on_archived(Engine *e, Node *node, const char *agent_id) {
        if (strv_remove(node->archived, agent_id))
                e->writes->save_archived(e->store, node, agent_id, false);
}

void engine_node_message(Engine *e, Node *node, const Message *m) {
        node->last_heard = e->now;
        node->silence = 0;

        if (!node->is_connected) {
                if (m->kind_case == CHANNEL__MESSAGE__KIND_REPORT)
                        on_report(e, node, m->report);
                return;
        }

        if (take_monitor_message(e, node, m))
                return;

        switch (m->kind_case) {
        case CHANNEL__MESSAGE__KIND_EVENTS:
                return take_events(e, node, m->events);
        case CHANNEL__MESSAGE__KIND_BUNDLE_REQUEST:
                return on_bundle_request(e, node, m->bundle_request);
        case CHANNEL__MESSAGE__KIND_OFFER:
                return on_offer(e, node, m->offer);
        case CHANNEL__MESSAGE__KIND_REFUSAL:
                return on_refusal(e, node, m->refusal);
        case CHANNEL__MESSAGE__KIND_ARCHIVED:
                return on_archived(e, node, m->archived->agent_id);
        case CHANNEL__MESSAGE__KIND_LEAVING:
                node->is_away = true;
                node->is_connected = false;
                return e->writes->save_node(e->store, node);
        default:
                return;
        }
}
