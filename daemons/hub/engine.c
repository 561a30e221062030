/* The life of a turn: dispatch, stop and outcome. */

#include "base/text.h"
#include "hub/engine-private.h"
#include "hub/petitions.h"

void turn_changed(Engine *e, Turn *turn) {
        e->writes->save_turn(e->store, turn);
        e->actions->agent_changed(e->userdata, turn->agent);
}

/* They need a session to go to, and no harness may have had them already. */
static bool may_pass_messages_on(const Turn *turn, ErrorCode reason) {
        if (!turn->node || turn->is_lost || reason == ERROR_NODE_LOST || reason == ERROR_RESULT_FORGOTTEN)
                return false;

        /* It never started on this node, but since a backup it and they may have run on another. */
        return !(turn->is_doubtful && turn->last_event <= 1 && reason != ERROR_NONE);
}

void turn_complete(Engine *e, const Completion *outcome) {
        Turn *turn = outcome->turn;
        Hub *hub = turn->agent->hub;
        Completion filled = *outcome;

        filled.seq = ++hub->last_seq;
        filled.usage = turn->usage;
        filled.answer_size = turn->sizes[PART_ANSWER];
        filled.is_superseded = turn->state == TURN_ENDED;
        /* Whether the worker noticed first or the hub did. */
        if (filled.reason == ERROR_BUDGET_EXCEEDED)
                filled.state = WORKER__STATE__STATE_FAILED;

        Error with_notice;
        if (strv_length(turn->messages) > 0 && !may_pass_messages_on(turn, filled.reason)) {
                (void) error_set(&with_notice, filled.reason,
                                 "%.1800s A message that waited for this turn was dropped.", filled.error);
                filled.error = with_notice.message;
                forget_messages(e, turn);
        }

        Completion *c = model_add_completion(&filled);

        turn->is_suspect |= turn->is_doubtful && turn->state < TURN_RUNNING;
        turn_set_state(&e->model, turn, TURN_ENDED);
        turn_set_last_activity(turn, e->now);
        e->writes->save_hub(e->store, hub);
        e->writes->save_completion(e->store, c);
        forget_asks(e, turn, NULL);
        continue_with_messages(e, turn);

        /* Nobody will ask that node for its outcome now, so it must not run on. */
        Node *claimant = TAKE_PTR(turn->claimant);
        if (claimant && claimant != turn->node && claimant->is_connected)
                send_acknowledge(e, claimant, turn->id);

        serve_waiters(e, hub);
        turn_changed(e, turn);
        e->actions->completed(e->userdata, c);
        e->actions->log_grew(e->userdata, turn->agent);
        hooks_may_have_room(e, hub);
}

void turn_conclude(Engine *e, Turn *turn, Worker__State state, ErrorCode reason, const char *message) {
        turn_complete(e,
                      &(Completion) { turn, .state = state, .reason = reason, .error = (char *) message });
}

void send_stop_to(Engine *e, const Node *node, Channel__TurnReference *reference, uint64_t after_event,
                  ErrorCode reason, const char *message) {
        Channel__Stop stop = CHANNEL__STOP__INIT;
        Worker__Stop why = WORKER__STOP__INIT;

        why.reason = (char *) error_name(reason);
        why.error = (char *) message;
        stop.turn = reference;
        stop.after_event = after_event;
        stop.why = &why;
        e->actions->send(e->userdata, node, MESSAGE(STOP, stop, &stop));
}

static void send_stop(Engine *e, Turn *turn, Channel__TurnReference *reference, ErrorCode reason,
                      const char *message) {
        send_stop_to(e, turn->node, reference, turn->last_event, reason, message);
}

static Channel__Workspace describe_workspace(const Constraints *c, char **tips) {
        Channel__Workspace workspace = CHANNEL__WORKSPACE__INIT;

        workspace.url = (char *) (c->local_id ? "" : strempty(c->repo));
        workspace.ref = (char *) strempty(c->ref);
        workspace.commit = (char *) strempty(c->commit);
        workspace.local_id = (char *) strempty(c->local_id);
        workspace.name = (char *) strempty(c->repository);
        workspace.tips = tips;
        workspace.n_tips = strv_length(tips);
        workspace.shared = c->is_shared;
        workspace.returns_edits = c->mutates;
        return workspace;
}

static void send_dispatch(Engine *e, Turn *turn, Channel__TurnReference *reference) {
        const Constraints *constraints = &turn->agent->constraints;
        Channel__Dispatch dispatch = CHANNEL__DISPATCH__INIT;
        Worker__Task task = WORKER__TASK__INIT;
        Channel__Workspace workspace;
        _cleanup_strv_ char **tips = NULL, **repeated = NULL;
        _cleanup_buffer_ Buffer prompt = {};
        _cleanup_proto_ Worker__Input *input = NULL;

        dispatch.turn = reference;
        dispatch.attempt = turn->attempt;
        dispatch.after_event = turn->last_event;

        if (turn->state == TURN_PLACED) {
                Budget budget = budget_left(turn->agent);

                e->writes->load_prompt(e->store, turn, &prompt);
                task.prompt = proto_field(buffer_bytes(&prompt));
                task.input = input = e->writes->load_input(e->store, turn);
                task.model = (char *) strempty(constraints->model);
                task.effort = (char *) strempty(constraints->effort);
                task.timeout_usec = constraints->timeout > 0 ? usec_until(turn_deadline(turn), e->now) : 0;
                task.max_tokens = budget.max_tokens;
                task.max_usd = budget.max_usd;
                dispatch.flavor = (char *) strempty(constraints_flavor(constraints, turn->node->offer));
                dispatch.task = &task;
                dispatch.grant = (char *) strempty(turn_grant(turn));
                dispatch.pinned = streq(constraints->machine, turn->node->name);

                for (const Turn *t = turn; (t = TAILQ_PREV(t, TurnList, link)) && never_reached_harness(t);)
                        strv_add(&repeated, t->id);
                dispatch.repeated_turns = repeated;
                dispatch.n_repeated_turns = strv_length(repeated);

                if (constraints->local_id)
                        tips = e->writes->load_tips(e->store, constraints->local_id);
                workspace = describe_workspace(constraints, tips);
                if (constraints->repo || constraints->mutates || !isempty(turn->node->offer->checkout))
                        dispatch.workspace = &workspace;
        }
        turn->awaits_events = true;
        e->actions->send(e->userdata, turn->node, MESSAGE(DISPATCH, dispatch, &dispatch));
}

void turn_drive(Engine *e, Turn *turn) {
        Channel__TurnReference reference = CHANNEL__TURN_REFERENCE__INIT;

        if (!turn->is_owed || !turn->node->is_connected)
                return;

        reference.turn_id = turn->id;
        reference.agent_id = turn->agent->id;
        reference.hub_id = turn->agent->hub->id;
        reference.number = turn->number;

        if (turn->stop_reason != ERROR_NONE)
                send_stop(e, turn, &reference, turn->stop_reason, turn->stop_message);
        else if (turn->state == TURN_ENDED)
                send_stop(e, turn, &reference, ERROR_STOPPED, "The hub had already given this turn up.");
        else if (turn_deadline(turn) <= e->now)
                send_stop(e, turn, &reference, ERROR_MAX_RUNTIME_EXCEEDED, "The turn reached its timeout.");
        else
                send_dispatch(e, turn, &reference);
}

int engine_hub(Engine *e, const char *id, Hub **ret, Error *error) {
        if (!name_is_valid(id))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A hub id is " NAME_RULE ".");
        if (e->model.n_hubs >= HUBS_MAX && !model_hub(&e->model, id))
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "There are %d hub ids already. Use one of them.", HUBS_MAX);

        *ret = model_ensure_hub(&e->model, id);
        return 0;
}

void engine_stop(Engine *e, Agent *agent, ErrorCode reason, const char *message) {
        Turn *turn = agent_latest_turn(agent);

        /* What was said before a stop must not start the agent again. */
        forget_messages(e, turn);
        if (turn->state == TURN_ENDED || turn->stop_reason != ERROR_NONE)
                return;

        turn->stop_reason = reason;
        turn->stop_message = text_line(bytes_from_string(message), ERROR_SIZE_MAX);
        turn_reached(e, turn, MILESTONE_STOP_ASKED);

        /* An absent node may not be back for minutes. What it then reports comes as superseded. */
        if (turn->state == TURN_QUEUED || !turn->node->is_connected)
                return turn_conclude(e, turn, WORKER__STATE__STATE_CANCELLED, reason, turn->stop_message);

        e->writes->save_turn(e->store, turn);
        turn_drive(e, turn);
}

void engine_start(Engine *e) {
        Node *node;
        Hub *hub;

        e->next_tick = USEC_INFINITY;
        e->relay_since = e->n_stamping = e->n_stamped = 0;
        e->n_arrivals = 1;
        e->is_in_doubt = e->model.n_open_turns > 0;

        TAILQ_FOREACH(node, &e->model.nodes, link)
                node->arrival = e->n_arrivals;

        TAILQ_FOREACH(hub, &e->model.hubs, link) {
                Turn *turn;

                hub->may_be_held = !isempty(hub->session_process);
                TAILQ_FOREACH(turn, &hub->open_turns, open_link) {
                        turn->is_doubtful = turn->state != TURN_RUNNING;
                        if (turn->is_doubtful)
                                TAILQ_INSERT_TAIL(&e->model.doubtful, turn, doubt_link);
                        /* The clock may have been set back, and the timeout must still come. */
                        turn->created = MIN(turn->created, e->now);
                }

                /* Oldest first. Only an agent that has been passed can be archived on the way. */
                for (Agent *agent = TAILQ_LAST(&hub->agents, AgentList), *newer; agent; agent = newer) {
                        newer = TAILQ_PREV(agent, AgentList, link);
                        review_settled(e, agent);
                }
        }
        review_queue(e);
        tick_by(e, e->now);
}

void engine_tick(Engine *e) {
        e->next_tick = USEC_INFINITY;
        expire_queue(e);
        check_silence(e, false);
        run_schedules(e);
        expire_petitions(e);
}
