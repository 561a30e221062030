/* What clients ask for: a new agent, or more of one. A request id makes either safe to repeat. */

#include "base/text.h"
#include "hub/engine-private.h"
#include "net/grant.h"

#define SUMMARY_SIZE_MAX 80
#define MESSAGES_PER_TURN_MAX 100

/* The order of an object's members does not count. */
static Key json_digest(Json *value) {
        Key digest = {};

        if (!json_object_is_type(value, json_type_object))
                return sha256(bytes_from_string(json_format(value)));

        json_object_object_foreach(value, key, member) {
                Key inner = json_digest(member), pair = hmac_sha256(&inner, bytes_from_string(key));

                for (size_t i = 0; i < KEY_SIZE; i++)
                        digest.bytes[i] ^= pair.bytes[i];
        }
        return digest;
}

int recall_request(Engine *e, const Hub *hub, const char *id, Key digest, PastRequest *ret, Error *error) {
        if (isempty(id) || !e->writes->load_request(e->store, hub, id, ret)) {
                *ret = (PastRequest) { .digest = digest };
                return 0;
        }
        if (!key_equal(&ret->digest, &digest))
                return error_set(error, ERROR_REQUEST_ID_REUSED,
                                 "This request id was used for %s, with another text or other "
                                 "constraints. Use a new one.",
                                 isempty(ret->agent_id) ? "a message" : ret->agent_id);
        return 1;
}

void remember_request(Engine *e, const Hub *hub, const char *id, const PastRequest *request) {
        if (!isempty(id))
                e->writes->save_request(e->store, hub, id, request, e->now);
}

static int check_room(const Engine *e, size_t n_turns, Error *error) {
        if (e->model.n_open_turns + n_turns > OPEN_TURNS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "At most %d turns may be unfinished. Wait for some, or stop them.",
                                 OPEN_TURNS_MAX);
        return 0;
}

static void new_turn_id(const Engine *e, const Agent *agent, char ret[static RANDOM_ID_SIZE]) {
        char seed[RANDOM_ID_SIZE];

        random_id_make(seed);
        turn_id_make(e, seed, agent->id, agent->hub->id, ret);
}

static Turn *add_turn(Engine *e, Agent *agent, const char *id, Bytes prompt) {
        const Turn *last = agent_latest_turn(agent);
        Turn *turn = model_add_turn(&e->model, agent, id, last ? last->number + 1 : 1, e->now);

        turn->n_arrivals_before = e->n_arrivals;
        e->writes->save_turn(e->store, turn);
        e->writes->save_prompt(e->store, turn, prompt);
        turn_reached(e, turn, MILESTONE_QUEUED);
        return turn;
}

static int check_spawn(Engine *e, const Hub *hub, const Spawn *spawn, size_t n_in_batch, PastRequest *ret,
                       Error *error) {
        _cleanup_(constraints_done) Constraints constraints = {};
        _cleanup_strv_ char **tips = NULL;
        Grant grant;

        if (text_trim(spawn->prompt).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The prompt is empty. Say what the agent is to do.");
        if (constraints_init(&constraints, spawn->constraints, error) < 0)
                return -EINVAL;

        Key of_constraints = json_digest(constraints.json);
        int r = recall_request(e, hub, spawn->request_id, hmac_sha256(&of_constraints, spawn->prompt), ret,
                               error);
        if (r != 0)
                return r;

        if (constraints.approval &&
            (grant_parse(constraints.approval, &grant, error) < 0 ||
             grant_check(&grant, constraints.machine, spawn->prompt, e->time_of_day, error) < 0))
                return -EPERM;
        if (constraints.local_id && !(tips = e->writes->load_tips(e->store, constraints.local_id)))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The hub has no bundle of that repository. Let nfltrctl send it.");
        return check_room(e, n_in_batch, error) < 0 ? -ENOBUFS : check_hub_budget(hub, error);
}

static void add_agent(Engine *e, Hub *hub, const Spawn *spawn, PastRequest *request) {
        _cleanup_free_ char *summary = text_line(spawn->prompt, SUMMARY_SIZE_MAX);
        char turn_id[RANDOM_ID_SIZE];
        Constraints constraints;
        Error ignored;

        do
                agent_id_make(request->agent_id);
        while (model_agent(&e->model, request->agent_id));

        (void) constraints_init(&constraints, spawn->constraints, &ignored);
        Agent *agent = model_add_agent(&e->model, hub, request->agent_id, &constraints, summary);

        e->writes->save_agent(e->store, agent);
        remember_request(e, hub, spawn->request_id, request);
        new_turn_id(e, agent, turn_id);

        Turn *turn = add_turn(e, agent, turn_id, spawn->prompt);
        if (spawn->input)
                e->writes->save_input(e->store, turn, spawn->input);
        place_turn(e, turn);
}

int engine_spawn_all(Engine *e, Hub *hub, const Spawn *spawns, size_t n,
                     char (*ret_agent_ids)[AGENT_ID_SIZE], Error *error) {
        _cleanup_free_ PastRequest *requests = new0(PastRequest, n);

        for (size_t i = 0; i < n; i++) {
                int r = check_spawn(e, hub, &spawns[i], n, &requests[i], error);
                if (r < 0)
                        return r;
        }

        for (size_t i = 0; i < n; i++) {
                if (isempty(requests[i].agent_id))
                        add_agent(e, hub, &spawns[i], &requests[i]);
                STRING_COPY(ret_agent_ids[i], requests[i].agent_id);
        }
        return 0;
}

static void send_message(Engine *e, const Turn *turn, const char *id) {
        Channel__Steer steer = CHANNEL__STEER__INIT;
        Worker__Steer message = WORKER__STEER__INIT;
        _cleanup_buffer_ Buffer text = {};

        if (turn->state != TURN_RUNNING || turn->stop_reason != ERROR_NONE || !turn->node->is_connected ||
            turn_grant(turn))
                return;

        e->writes->load_message(e->store, id, &text);
        message.id = (char *) id;
        message.text = proto_field(buffer_bytes(&text));
        steer.turn_id = (char *) turn->id;
        steer.message = &message;
        if (text.size <= STEER_SIZE_MAX)
                e->actions->send(e->userdata, turn->node, MESSAGE(STEER, steer, &steer));
}

void send_messages(Engine *e, const Turn *turn) {
        STRV_FOREACH(id, turn->messages)
                send_message(e, turn, *id);
}

void forget_message(Engine *e, Turn *turn, const char *id) {
        if (!strv_contains(turn->messages, id))
                return;

        e->writes->delete_message(e->store, id);
        strv_remove(turn->messages, id);
}

void forget_messages(Engine *e, Turn *turn) {
        while (turn->messages && *turn->messages)
                forget_message(e, turn, *turn->messages);
}

static void join_messages(Engine *e, const Turn *turn, Buffer *out) {
        STRV_FOREACH(id, turn->messages) {
                if (out->size > 0)
                        buffer_printf(out, "\n\n");
                e->writes->load_message(e->store, *id, out);
        }
}

/* The harness that a turn has or will have, if that is known yet. */
static const char *flavor_of(const Turn *turn) {
        const Constraints *constraints = &turn->agent->constraints;

        if (turn->node && turn->node->offer)
                return constraints_flavor(constraints, turn->node->offer);
        return json_get_string(constraints->labels, "flavor");
}

bool never_reached_harness(const Turn *turn) {
        ErrorCode reason = turn->outcome ? turn->outcome->reason : ERROR_NONE;

        /* Claude Code reports progress as soon as it has a prompt, but that is lost with its worker. A
         * script may say nothing at all. */
        if (reason != ERROR_NONE && !turn->is_owed && !turn->usage.cost_unreported &&
            streq(strempty(flavor_of(turn)), "claude-code") && isempty(turn->activity))
                return reason != ERROR_SESSION_LOST;
        return reason != ERROR_SESSION_LOST && (error_info(reason)->flags & RETRY_SAFE);
}

static void add_continuation(Engine *e, Agent *agent, const char *turn_id, Bytes text) {
        _cleanup_buffer_ Buffer prompt = {};
        Error error;

        /* The message builds on a brief that the agent has yet to hear. */
        if (never_reached_harness(agent_latest_turn(agent))) {
                e->writes->load_prompt(e->store, agent_latest_turn(agent), &prompt);
                buffer_printf(&prompt, "\n\n");
        }
        buffer_append(&prompt, text);

        Turn *turn = add_turn(e, agent, turn_id, buffer_bytes(&prompt));

        review_settled(e, agent);
        e->actions->agent_changed(e->userdata, agent);
        if (check_agent_budget(agent, &error) < 0)
                turn_conclude(e, turn, WORKER__STATE__STATE_FAILED, error.code, error.message);
        else
                place_turn(e, turn);
}

void continue_with_messages(Engine *e, Turn *ended) {
        _cleanup_buffer_ Buffer text = {};
        char id[RANDOM_ID_SIZE];

        if (strv_length(ended->messages) == 0)
                return;

        /* An old copy of the store comes to the same id, and so does not run them again. */
        turn_id_make(e, ended->messages[0], ended->agent->id, ended->agent->hub->id, id);
        join_messages(e, ended, &text);
        forget_messages(e, ended);
        if (!model_turn(&e->model, id))
                add_continuation(e, ended->agent, id, buffer_bytes(&text));
}

static int hold_message(Engine *e, Turn *turn, Bytes text, PastRequest *request, Error *error) {
        const char *flavor = flavor_of(turn);
        _cleanup_buffer_ Buffer held = {};
        char id[RANDOM_ID_SIZE];

        join_messages(e, turn, &held);
        if (strv_length(turn->messages) >= MESSAGES_PER_TURN_MAX ||
            held.size + text.size + 2 > PROMPT_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "Too much is waiting for this agent. Wait for its turn to end.");

        random_id_make(id);
        strv_add(&turn->messages, id);
        e->writes->save_message(e->store, turn, id, text);
        turn_reached(e, turn, MILESTONE_MESSAGE_HELD);
        send_message(e, turn, id);

        request->is_steer = turn->stop_reason == ERROR_NONE && text.size <= STEER_SIZE_MAX &&
                            !turn_grant(turn) && (!flavor || streq(flavor, "claude-code"));
        request->turn = turn->number + !request->is_steer;
        return 0;
}

int engine_send(Engine *e, Agent *agent, Bytes text, const char *request_id, PastRequest *ret,
                Error *error) {
        Key of_agent = sha256(bytes_from_string(agent->id));
        Turn *latest = agent_latest_turn(agent);
        const Node *home = agent_home(agent);

        if (text_trim(text).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The message is empty.");

        int r = recall_request(e, agent->hub, request_id, hmac_sha256(&of_agent, text), ret, error);
        if (r != 0 || (r = check_agent_budget(agent, error)) < 0 || (r = check_room(e, 1, error)) < 0)
                return r;
        if (latest->number >= TURNS_PER_AGENT_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "An agent has at most %d turns. Spawn a new one.", TURNS_PER_AGENT_MAX);

        if (latest->state != TURN_ENDED) {
                if ((r = hold_message(e, latest, text, ret, error)) < 0)
                        return r;
        } else if (!home || !home->offer)
                return error_set(error, ERROR_SESSION_LOST,
                                 "%s, so there is nothing to continue. Spawn a new agent.",
                                 home ? "The agent's node was revoked" : "The agent never started");
        else {
                char id[RANDOM_ID_SIZE];

                new_turn_id(e, agent, id);
                ret->turn = latest->number + 1;
                add_continuation(e, agent, id, text);
        }

        STRING_COPY(ret->agent_id, agent->id);
        remember_request(e, agent->hub, request_id, ret);
        return 0;
}
