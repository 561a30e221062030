/* What a worker reports through its node: output, usage, and at last the outcome. */

#include "base/answer.h"
#include "base/text.h"
#include "hub/engine-private.h"
#include "hub/petitions.h"

#define TOKENS_PER_TURN_MAX (UINT64_C(1) << 40)
#define COST_PER_TURN_MAX 1e9
#define CATCH_UP_SIZE MIB
/* A reply holds a result beside the answer, so it has room only for a short one. */
#define SHOWN_RESULT_SIZE_MAX (10 * KIB)

/* Reports are totals for the turn, and never take usage back. */
static void take_usage(Engine *e, Turn *turn, const Worker__Usage *report, bool is_final) {
        Hub *hub = turn->agent->hub;
        Usage before = turn->usage;

        if (!report)
                return;

        turn->usage.tokens = MAX(before.tokens, MIN(report->tokens, TOKENS_PER_TURN_MAX));
        if (report->cost_usd > before.cost_usd && report->cost_usd < COST_PER_TURN_MAX)
                turn->usage.cost_usd = report->cost_usd;
        turn->usage.cost_unreported = is_final && report->cost_unreported;

        usage_add(&hub->usage,
                  (Usage) { turn->usage.tokens - before.tokens, turn->usage.cost_usd - before.cost_usd,
                            turn->usage.cost_unreported });
        /* An outcome saves it anyway. */
        if (!is_final)
                e->writes->save_hub(e->store, hub);
}

static RunningHash *hash_of(Turn *turn, Part part) {
        return part == PART_PATCH ? &turn->patch_hash : &turn->bundle_hash;
}

static void hash_add(RunningHash *hash, Bytes data) {
        hash->context = hash->context ?: sha256_begin(NULL);
        must_succeed(EVP_DigestUpdate(hash->context, data.data, data.size));
        hash->size += data.size;
}

/* After a restart, the hash is behind the store. Returns false if there was nothing to add. */
static bool catch_up(Engine *e, Turn *turn, Part part) {
        _cleanup_buffer_ Buffer piece = {};

        e->writes->load_part(e->store, turn, part, hash_of(turn, part)->size, CATCH_UP_SIZE, &piece);
        hash_add(hash_of(turn, part), buffer_bytes(&piece));
        return piece.size > 0;
}

/* The part ends in @data. */
static void hash_piece(Engine *e, Turn *turn, Part part, Bytes data) {
        if (hash_of(turn, part)->size + data.size == turn->sizes[part])
                hash_add(hash_of(turn, part), data);
        else
                (void) catch_up(e, turn, part);
}

static Key hash_part(Engine *e, Turn *turn, Part part) {
        while (catch_up(e, turn, part))
                continue;
        return sha256_so_far(hash_of(turn, part)->context);
}

static Edits take_edits(Engine *e, Turn *turn, const Worker__Edits *report) {
        Edits edits = { .is_collected = report && !turn->agent->constraints.is_shared };

        if (!report || turn->sizes[PART_PATCH] == 0)
                return edits;

        edits.has_patch = true;
        edits.patch_hash = hash_part(e, turn, PART_PATCH);
        if (commit_is_valid(report->base_commit))
                STRING_COPY(edits.base, report->base_commit);

        if (commit_is_valid(report->commit) && turn->sizes[PART_BUNDLE] > 0) {
                STRING_COPY(edits.commit, report->commit);
                edits.bundle_hash = hash_part(e, turn, PART_BUNDLE);
                edits.is_pushed = report->pushed;
        }
        return edits;
}

static int check_answer(Engine *e, Completion *c, Error *error) {
        Json *rules = c->turn->agent->constraints.output_validation;
        uint64_t size = c->turn->sizes[PART_ANSWER];
        _cleanup_buffer_ Buffer end = {};

        if (rules || size <= SHOWN_RESULT_SIZE_MAX)
                e->writes->load_part(e->store, c->turn, PART_ANSWER, size - MIN(size, RESULT_SIZE_MAX),
                                     SIZE_MAX, &end);

        _cleanup_json_ Json *result = answer_result(buffer_bytes(&end));

        c->shows_result = result && size <= SHOWN_RESULT_SIZE_MAX;
        return result_validate(result, rules, error);
}

static void take_outcome(Engine *e, Turn *turn, const Worker__Outcome *outcome) {
        Completion c = { turn, .state = WORKER__STATE__STATE_FAILED,
                         .edits = take_edits(e, turn, outcome->edits) };
        Error error = {};

        if (outcome->state != WORKER__STATE__STATE_COMPLETED) {
                (void) error_set(&error, error_from_name(outcome->reason) ?: ERROR_INTERNAL, "%s",
                                 outcome->error);
                if (outcome->state == WORKER__STATE__STATE_CANCELLED)
                        c.state = outcome->state;
        } else if (check_answer(e, &c, &error) >= 0)
                c.state = outcome->state;

        c.reason = error.code;
        c.error = error.message;
        turn_reset_hashes(turn);
        take_usage(e, turn, outcome->usage, true);
        turn_set_node(turn, turn->node, false);
        turn_complete(e, &c);
        review_settled(e, turn->agent);
}

static bool take_output(Engine *e, Turn *turn, const Worker__Output *output) {
        static const uint64_t limits[] = { ANSWER_SIZE_MAX, 2 * LOG_SIZE_MAX, EDITS_SIZE_MAX,
                                           EDITS_SIZE_MAX };
        const bool is_for[] = { output->answer, output->log, output->patch, output->bundle };

        for (Part part = 0; part < _PART_MAX && output->data.len > 0; part++) {
                if (!is_for[part])
                        continue;
                if (turn->sizes[part] + output->data.len > limits[part])
                        return false;

                if (part == PART_LOG && output->answer)
                        e->writes->log_answer(e->store, turn, output->data.len);
                else
                        e->writes->save_part(e->store, turn, part, proto_bytes(output->data));
                turn->sizes[part] += output->data.len;
                if (part == PART_PATCH || part == PART_BUNDLE)
                        hash_piece(e, turn, part, proto_bytes(output->data));
        }
        return true;
}

static void take_progress(Engine *e, Turn *turn, const Worker__Progress *progress) {
        if (!isempty(progress->activity))
                free(EXCHANGE(turn->activity,
                              text_line(bytes_from_string(progress->activity), ACTIVITY_SIZE_MAX)));
        take_usage(e, turn, progress->usage, false);
}

static void take_event(Engine *e, Turn *turn, const Worker__Event *event) {
        turn->last_event = event->number;
        turn_set_last_activity(turn, e->now);

        switch (event->kind_case) {
        case WORKER__EVENT__KIND_OUTPUT:
                if (!take_output(e, turn, event->output))
                        lose_turn(e, turn, true, "sent more output than a turn may have");
                break;
        case WORKER__EVENT__KIND_PROGRESS:
                return take_progress(e, turn, event->progress);
        case WORKER__EVENT__KIND_STEERED:
                return forget_message(e, turn, event->steered);
        case WORKER__EVENT__KIND_ASK:
                return take_ask(e, turn, event->ask);
        case WORKER__EVENT__KIND_ASKED:
                return forget_asks(e, turn, event->asked->id);
        case WORKER__EVENT__KIND_RECOVERING:
                turn->sizes[PART_PATCH] = turn->sizes[PART_BUNDLE] = 0;
                turn_reset_hashes(turn);
                return e->writes->delete_edits(e->store, turn);
        case WORKER__EVENT__KIND_OUTCOME:
                return take_outcome(e, turn, event->outcome);
        default:
                break;
        }
}

void take_events(Engine *e, Node *node, const Channel__Events *events) {
        Turn *turn = model_turn(&e->model, events->turn_id);

        /* Our acknowledgement was lost, or the turn is not this node's. */
        if (!turn || turn->node != node || !turn->is_owed) {
                if (events->n_events > 0)
                        send_acknowledge(e, node, events->turn_id);
                return;
        }

        bool has_started = turn->state == TURN_PLACED;
        Usage before = turn->usage;

        if (has_started)
                turn_set_state(&e->model, turn, TURN_RUNNING);
        /* Only now is there a worker to hear them. */
        if (EXCHANGE(turn->awaits_events, false) || has_started || events->n_events == 0) {
                send_messages(e, turn);
                send_verdicts(e, turn);
        }

        for (size_t i = 0; i < events->n_events && turn->is_owed; i++)
                if (events->events[i]->number == turn->last_event + 1)
                        take_event(e, turn, events->events[i]);

        if (turn->is_owed) {
                e->writes->save_turn(e->store, turn);
                e->actions->log_grew(e->userdata, turn->agent);
                if (has_started || turn->usage.tokens != before.tokens ||
                    turn->usage.cost_usd > before.cost_usd)
                        e->actions->agent_changed(e->userdata, turn->agent);
        } else
                send_acknowledge(e, node, events->turn_id);

        enforce_hub_budget(e, turn->agent->hub);
        if (!turn->is_owed)
                fill_node(e, node);
}
