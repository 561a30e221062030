/* The life of a turn: spawn, dispatch, stop and outcome. */

#include "base/text.h"
#include "hub/engine-private.h"

#define SUMMARY_SIZE_MAX 80

void turn_changed(Engine *e, Turn *turn) {
        e->writes->save_turn(e->store, turn);
        e->actions->agent_changed(e->userdata, turn->agent);
}

void turn_conclude(Engine *e, Turn *turn, Worker__State state, ErrorCode reason, const char *message) {
        Hub *hub = turn->agent->hub;
        Completion *c = model_add_completion(&(Completion){
                .turn = turn,
                .seq = ++hub->last_seq,
                .state = state,
                .reason = reason,
                .error = (char *) message,
                .usage = turn->usage,
                .answer_size = turn->answer_size,
                .is_superseded = turn->state == TURN_ENDED,
        });

        turn_set_state(&e->model, turn, TURN_ENDED);
        turn->last_activity = e->now;
        e->writes->save_hub(e->store, hub);
        e->writes->save_completion(e->store, c);

        serve_waiters(e, hub);
        turn_changed(e, turn);
        e->actions->completed(e->userdata, c);
        e->actions->log_grew(e->userdata, turn->agent);
}

static void send_stop(Engine *e, Turn *turn, Channel__TurnReference *reference, ErrorCode reason,
                      const char *message) {
        Channel__Stop stop = CHANNEL__STOP__INIT;
        Worker__Stop why = WORKER__STOP__INIT;

        why.reason = (char *) error_name(reason);
        why.error = (char *) message;
        stop.turn = reference;
        stop.after_event = turn->last_event;
        stop.why = &why;
        e->actions->send(e->userdata, turn->node, MESSAGE(STOP, stop, &stop));
}

static void send_dispatch(Engine *e, Turn *turn, Channel__TurnReference *reference) {
        const Constraints *constraints = &turn->agent->constraints;
        Channel__Dispatch dispatch = CHANNEL__DISPATCH__INIT;
        Worker__Task task = WORKER__TASK__INIT;
        _cleanup_buffer_ Buffer prompt = {};

        dispatch.turn = reference;
        dispatch.attempt = turn->attempt;
        dispatch.after_event = turn->last_event;

        if (turn->state == TURN_PLACED) {
                e->writes->load_prompt(e->store, turn, &prompt);
                task.prompt = proto_field(buffer_bytes(&prompt));
                task.model = (char *) strempty(constraints->model);
                task.effort = (char *) strempty(constraints->effort);
                task.timeout_usec = constraints->timeout > 0 ? usec_until(turn_deadline(turn), e->now) : 0;
                task.max_tokens = constraints->max_tokens;
                task.max_usd = constraints->max_usd;
                dispatch.flavor = (char *) strempty(constraints_flavor(constraints, turn->node->offer));
                dispatch.task = &task;
        }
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

static Key spawn_digest(const Spawn *spawn, const Constraints *constraints) {
        Key parts[] = { sha256(spawn->prompt), sha256(bytes_from_string(json_format(constraints->json))) };

        return sha256(BYTES_OF(parts));
}

int engine_spawn(Engine *e, Hub *hub, const Spawn *spawn, char ret_agent_id[static AGENT_ID_SIZE],
                 Error *error) {
        _cleanup_(constraints_done) Constraints constraints = {};
        char turn_id[RANDOM_ID_SIZE];
        PastRequest request;

        if (text_trim(spawn->prompt).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The prompt is empty. Say what the agent is to do.");
        if (constraints_init(&constraints, spawn->constraints, error) < 0)
                return -EINVAL;

        Key digest = spawn_digest(spawn, &constraints);
        if (!isempty(spawn->request_id) &&
            e->writes->load_request(e->store, hub, spawn->request_id, &request)) {
                if (!key_equal(&request.digest, &digest))
                        return error_set(error, ERROR_REQUEST_ID_REUSED,
                                         "This request id made the agent %s, from another prompt or other "
                                         "constraints. Use a new one.",
                                         request.agent_id);
                string_copy(ret_agent_id, AGENT_ID_SIZE, request.agent_id);
                return 0;
        }
        if (e->model.n_open_turns >= OPEN_TURNS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "%d turns are unfinished. Wait for some, or stop them.", OPEN_TURNS_MAX);

        request.digest = digest;
        do
                agent_id_make(request.agent_id);
        while (model_agent(&e->model, request.agent_id));
        random_id_make(turn_id);

        _cleanup_free_ char *summary = text_line(spawn->prompt, SUMMARY_SIZE_MAX);
        Agent *agent = model_add_agent(&e->model, hub, request.agent_id, &constraints, summary);
        Turn *turn = model_add_turn(&e->model, agent, turn_id, 1, e->now);

        e->writes->save_agent(e->store, agent);
        e->writes->save_turn(e->store, turn);
        e->writes->save_prompt(e->store, turn, spawn->prompt);
        if (!isempty(spawn->request_id))
                e->writes->save_request(e->store, hub, spawn->request_id, &request, e->now);

        place_turn(e, turn);
        string_copy(ret_agent_id, AGENT_ID_SIZE, agent->id);
        return 0;
}

void engine_stop(Engine *e, Agent *agent, ErrorCode reason, const char *message) {
        Turn *turn = agent_latest_turn(agent);

        if (turn->state == TURN_ENDED || turn->stop_reason != ERROR_NONE)
                return;

        turn->stop_reason = reason;
        turn->stop_message = text_line(bytes_from_string(message), ERROR_SIZE_MAX);

        /* An absent node may not be back for minutes. What it then reports comes as superseded. */
        if (turn->state == TURN_QUEUED || !turn->node->is_connected)
                return turn_conclude(e, turn, WORKER__STATE__STATE_CANCELLED, reason, turn->stop_message);

        e->writes->save_turn(e->store, turn);
        turn_drive(e, turn);
}

void engine_start(Engine *e) {
        Hub *hub;

        e->next_tick = USEC_INFINITY;
        e->relay_since = 0;
        e->is_in_doubt = e->model.n_open_turns > 0;

        TAILQ_FOREACH(hub, &e->model.hubs, link) {
                Turn *turn;

                TAILQ_FOREACH(turn, &hub->open_turns, open_link)
                        turn->is_doubtful = true;

                /* Oldest first. Only an agent that has been passed can be archived on the way. */
                for (Agent *agent = TAILQ_LAST(&hub->agents, AgentList), *newer; agent; agent = newer) {
                        newer = TAILQ_PREV(agent, AgentList, link);
                        review_settled(e, agent);
                }
        }
        review_queue(e);
}

void engine_tick(Engine *e) {
        e->next_tick = USEC_INFINITY;
        expire_queue(e);
        check_silence(e, false);
}
