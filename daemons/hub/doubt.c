/* A hub that starts cannot know that its store is not an old copy, in which a turn that has since run still
 * waits. So it places no such turn until every node that counts has denied having had it.
 *
 * That leaves the nodes that came to count only after the copy was made. Before a turn goes to one of those,
 * the hub leaves a new stamp at the relay, and an old copy gives itself away by not knowing that stamp. */

#include "base/text.h"
#include "hub/engine-private.h"

static Key turn_id_seal(const Engine *e, const char *turn_id, const char *agent_id, const char *hub_id) {
        _cleanup_free_ char *text = xasprintf("%.*s %s %s", TURN_PREFIX_LENGTH, turn_id, agent_id, hub_id);

        return hmac_sha256(&e->secret, bytes_from_string(text));
}

void turn_id_make(const Engine *e, const char *seed, const char *agent_id, const char *hub_id,
                  char ret[static RANDOM_ID_SIZE]) {
        Key seal = turn_id_seal(e, seed, agent_id, hub_id);

        memcpy(ret, seed, TURN_PREFIX_LENGTH);
        hex_encode(BYTES(seal.bytes, (RANDOM_ID_SIZE - 1 - TURN_PREFIX_LENGTH) / 2),
                   ret + TURN_PREFIX_LENGTH);
}

bool turn_is_ours(const Engine *e, const Channel__TurnReference *reference) {
        char id[RANDOM_ID_SIZE];

        if (!random_id_is_valid(reference->turn_id))
                return false;

        turn_id_make(e, reference->turn_id, reference->agent_id, reference->hub_id, id);
        return streq(id, reference->turn_id);
}

static bool may_have_had(const Node *node, const Turn *turn) {
        return turn->is_doubtful && !node->has_reported && (!node->offer || turn_fits(turn, node, NULL));
}

void suspect_turn(Engine *e, Turn *turn) {
        if (turn->state != TURN_RUNNING && !EXCHANGE(turn->is_suspect, true))
                e->writes->save_turn(e->store, turn);
}

void suspect_turns_of(Engine *e, const Node *node) {
        Turn *turn;

        TAILQ_FOREACH(turn, &e->model.doubtful, doubt_link)
                if (!node || (node->offer && may_have_had(node, turn)))
                        suspect_turn(e, turn);
}

static const Node *next_awaited(const Turn *turn, const Node *node) {
        while (node && (node->is_lost || !may_have_had(node, turn)))
                node = TAILQ_NEXT(node, link);
        return node;
}

/* It goes on from where it last stopped, so that a thousand reports do not take a thousand searches. */
static const Node *find_awaited(const Engine *e, const Turn *turn) {
        return next_awaited(turn, turn->awaited) ?: next_awaited(turn, TAILQ_FIRST(&e->model.nodes));
}

void review_doubt(Engine *e) {
        const Node *node;

        if (!e->is_in_doubt)
                return;

        TAILQ_FOREACH_SAFE(turn, &e->model.queue, queue_link)
                if (turn->awaited && !is_awaited(turn->awaited) && !(turn->awaited = find_awaited(e, turn)))
                        (void) try_to_place(e, turn);

        TAILQ_FOREACH(node, &e->model.nodes, link)
                if (is_awaited(node))
                        return;
        e->is_in_doubt = false;
}

void chase_stamp(Engine *e) {
        if (isempty(e->model.next_stamp))
                return;

        e->actions->leave_stamp(e->userdata);
        if (e->now < MAX(e->stamping_since, e->relay_since) + MATCH_TIMEOUT)
                return;

        TAILQ_FOREACH_SAFE(turn, &e->model.queue, queue_link)
                if (turn->awaits_stamp)
                        turn_conclude(e, turn, WORKER__STATE__STATE_FAILED, ERROR_TRANSPORT_UNAVAILABLE,
                                      "The relay does not store what the hub needs before it uses a new "
                                      "node. Its disk may be full, or its nfltr too old.");
}

static void renew_stamp(Engine *e) {
        if (!isempty(e->model.next_stamp))
                return;

        random_id_make(e->model.next_stamp);
        e->n_stamping = e->n_arrivals;
        e->stamping_since = e->now;
        e->writes->save_stamps(e->store, &e->model);
        e->actions->leave_stamp(e->userdata);
}

bool clear_doubt(Engine *e, Turn *turn, const Node *target) {
        const Node *awaited = turn->is_doubtful && e->is_in_doubt ? find_awaited(e, turn) : NULL;

        if (awaited) {
                turn->awaited = awaited;
                return false;
        }

        if (target->arrival <= MAX(turn->n_arrivals_before, e->n_stamped))
                return true;

        turn->awaits_stamp = true;
        renew_stamp(e);
        return false;
}

static void take_stamp(Engine *e, const char *stamp) {
        STRING_COPY(e->model.stamp, stamp);
        e->model.next_stamp[0] = '\0';
        e->writes->save_stamps(e->store, &e->model);
}

static void fill_nodes(Engine *e) {
        Node *node;
        Turn *turn;

        TAILQ_FOREACH(turn, &e->model.queue, queue_link)
                turn->awaits_stamp = false;
        TAILQ_FOREACH(node, &e->model.nodes, link)
                fill_node(e, node);
}

void engine_relay_up(Engine *e, const char *stamp) {
        /* A relay that has none is new, and knows nothing. */
        if (!isempty(stamp) && !streq(stamp, e->model.stamp) && !streq(stamp, e->model.next_stamp)) {
                take_stamp(e, stamp);
                suspect_turns_of(e, NULL);
                review_queue(e);
        }
        engine_relay_heard(e);
}

void engine_relay_replaced(Engine *e, bool has_met_old) {
        if (!has_met_old) {
                suspect_turns_of(e, NULL);
                review_queue(e);
        }
        renew_stamp(e);
}

void engine_stamped(Engine *e, const char *stamp) {
        if (isempty(stamp) || !streq(stamp, e->model.next_stamp))
                return;

        take_stamp(e, stamp);
        e->n_stamped = e->n_stamping;
        fill_nodes(e);
}
