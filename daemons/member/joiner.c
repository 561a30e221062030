#include "base/fs.h"
#include "base/log.h"
#include "member/member.h"
#include "member/move.h"

#define PENDING_KEYS_FILE "joining"
#define REQUEST_FILE "join-request"
#define REQUEST_SIZE_MAX (16 * KIB)

static int name_machine(const Member *m, const char *typed, JoinPlan *plan, Error *error) {
        const Token *token = &plan->token;

        if (isempty(typed))
                name_from_hostname(m->handler->is_node ? "" : "-hub", plan->name);
        else if (name_normalize(typed, plan->name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A machine's name is " NAME_RULE ".");

        if (token->kind == TOKEN_SHARED && !startswith(plan->name, token->name)) {
                _cleanup_free_ char *prefixed = xasprintf("%s%s", token->name, plan->name);

                name_derive(prefixed, "", plan->name);
        } else if (token->kind == TOKEN_SINGLE && token->role != ROLE_OWNER) {
                if (!isempty(typed) && !streq(plan->name, token->name))
                        return error_set(
                                error, ERROR_INVALID_ARGUMENT,
                                "The invitation is for %s, not %s. Leave --name out, or invite that name.",
                                token->name, plan->name);
                STRING_COPY(plan->name, token->name);
        }
        return 0;
}

/* Returns 1 if there is something to do, and 0 if the machine is what the token would make it. */
static int make_plan(const Member *m, const char *text, const char *typed_name, JoinPlan *plan,
                     Error *error) {
        const Identity *current = member_identity(m);
        const Token *token = &plan->token;

        *plan = (JoinPlan) {};
        if (token_parse(text, &plan->token, error) < 0)
                return -EINVAL;
        if (token->kind != TOKEN_MOVE && (token->role == ROLE_NODE) != m->handler->is_node)
                return error_set(error, ERROR_INVALID_ARGUMENT, "This token is for %s.",
                                 m->handler->is_node ? "a hub: use `nfltrctl hub join`, then get a node's "
                                                       "from `nfltrctl invite NAME`" :
                                                       "a node: use `nfltrctl node join`");
        if (name_machine(m, typed_name, plan, error) < 0)
                return -EINVAL;

        Key ticket_hash = token_ticket_hash(token);
        bool is_same_fleet = current && key_equal(&current->fleet_key, &token->fleet_key);

        if (current && token->kind == TOKEN_SINGLE && key_equal(&current->ticket_hash, &ticket_hash))
                return 0;
        if (current && current->self.role == ROLE_OWNER)
                return error_set(
                        error, ERROR_ALREADY_EXISTS,
                        "This hub owns a fleet, and joining another would lose the fleet's key. To take "
                        "the fleet to another relay, use `nfltrctl hub move`. To give it up, stop "
                        "nfltr-hub and move %s away.",
                        m->daemon->state_directory);
        if (token->kind == TOKEN_MOVE && !is_same_fleet)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "This token only leads a fleet's members to its new relay, and this machine "
                        "is not one. Get an invitation from `nfltrctl invite`.");

        bool is_named = token->kind == TOKEN_SINGLE || (token->kind == TOKEN_SHARED && !isempty(typed_name));
        if (!is_same_fleet || (is_named && !streq(plan->name, current->self.name)))
                return 1;

        /* A token from before a move must not lead back. */
        if (token->relay_serial < current->relay_serial ||
            (token->relay_serial == current->relay_serial && uplink_connection(m->uplink)))
                return 0;
        if (token->kind != TOKEN_SINGLE || token->relay_serial == current->relay_serial)
                plan->member = current;
        return 1;
}

/* With an empty @token it keeps only the reason for having stopped. */
static int save_request(const Member *m, const char *token, const char *name, Error *error) {
        _cleanup_free_ char *path = member_state_file(m, REQUEST_FILE);
        Trust__JoinRequest request = TRUST__JOIN_REQUEST__INIT;
        _cleanup_buffer_ Buffer encoded = {};

        request.token = (char *) token;
        request.name = (char *) name;
        if (isempty(token)) {
                request.error_code = (char *) error_name(m->joiner.problem.code);
                request.error_message = (char *) m->joiner.problem.message;
        }
        proto_pack(&encoded, &request);

        int r = write_file(path, buffer_bytes(&encoded), 0600);
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", path) : 0;
}

static void remove_file(const Member *m, const char *name) {
        _cleanup_free_ char *path = member_state_file(m, name);

        (void) unlink(path);
}

static void announce(Member *m) {
        bus_service_emit_changed(m->bus, m->handler->path, MEMBER_INTERFACE,
                                 (const char *[]) { "Joining", "JoinError", "JoinProblem", NULL });
        if (!uplink_connection(m->uplink))
                m->handler->uplink.on_change(false, m->userdata);
}

void joiner_done(Joiner *j) {
        join_free(j->attempt);
        sd_bus_message_unref(j->call);
        sd_event_source_disable_unref(j->timer);
        explicit_bzero(j, sizeof(*j));
}

static void finish(Member *m) {
        joiner_done(&m->joiner);
        remove_file(m, REQUEST_FILE);
        announce(m);
}

static bool is_hopeless(const Joiner *j, ErrorCode code) {
        switch (code) {
        case ERROR_TOKEN_REFUSED:
        case ERROR_ALREADY_EXISTS:
        case ERROR_INVALID_ARGUMENT:
        case ERROR_UNIMPLEMENTED:
        case ERROR_VERSION_REFUSED:
                return true;
        case ERROR_PEER_UNTRUSTED:
                /* Later on it may be a captive portal, or a clock that is not set yet after a boot. */
                return j->n_failures == 0 && j->plan.token.kind != TOKEN_MOVE;
        default:
                return false;
        }
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata);

static void on_persistent_failure(Member *m, const Error *failure) {
        Joiner *j = &m->joiner;
        Error error;

        if (is_hopeless(j, failure->code)) {
                joiner_done(j);
                j->problem = *failure;
                log_warning("Could not join, and stopped trying: %s", failure->message);
                if (save_request(m, "", "", &error) < 0)
                        log_warning("%s", error.message);
        } else {
                j->problem = *failure;
                timer_arm(m->daemon->event, &j->timer, 2 * redial_delay(++j->n_failures), on_timer, m);
        }
        announce(m);
}

static int reply_done(const Member *m, sd_bus_message *call) {
        if (!sd_bus_message_is_method_call(call, NULL, "Move"))
                return sd_bus_reply_method_return(call, "s", member_identity(m)->self.name);

        Token token = move_token(member_identity(m));
        _cleanup_free_ char *text = token_format(&token);

        return sd_bus_reply_method_return(call, "s", text);
}

static void on_attempt_done(Identity *identity, const Error *failure, void *userdata) {
        Member *m = userdata;
        _cleanup_message_ sd_bus_message *call = TAKE_PTR(m->joiner.call);
        Error error = failure ? *failure : (Error) {};

        m->joiner.attempt = join_free(m->joiner.attempt);
        if (failure || (identity && member_become(m, identity, m->joiner.uid, &error) < 0)) {
                if (!call)
                        return on_persistent_failure(m, &error);

                log_warning("Could not join: %s", error.message);
                (void) bus_reply_error(call, &error);
                return;
        }

        remove_file(m, PENDING_KEYS_FILE);
        finish(m);
        if (call)
                (void) reply_done(m, call);
}

static int attempt(Member *m, Error *error) {
        _cleanup_free_ char *pending = member_state_file(m, PENDING_KEYS_FILE);
        JoinPlan plan = m->joiner.plan;

        plan.pending_path = pending;
        plan.is_repeated = m->joiner.is_persistent;
        return join_start(m->daemon->event, &plan, on_attempt_done, m, &m->joiner.attempt, error);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Error error;

        if (attempt(userdata, &error) < 0)
                on_persistent_failure(userdata, &error);
        return 0;
}

static void persist(Member *m, const JoinPlan *plan) {
        joiner_done(&m->joiner);
        m->joiner = (Joiner) { *plan, .is_persistent = true };
        timer_arm(m->daemon->event, &m->joiner.timer, 0, on_timer, m);
}

static int check_nobody_waits(const Member *m, Error *error) {
        return m->joiner.call ?
                       error_set(error, ERROR_ALREADY_EXISTS, "Another join is under way. Wait for it.") :
                       0;
}

/* A token that asks for nothing leaves a move that is under way alone. */
static void stay(Member *m) {
        if (!m->joiner.plan.member || !m->joiner.is_persistent)
                finish(m);
}

static int start(Member *m, const char *token, const char *name, Error *error) {
        JoinPlan plan;

        int r = make_plan(m, token, name, &plan, error);
        if (r < 0 || check_nobody_waits(m, error) < 0)
                return -EINVAL;
        if (r == 0 || (plan.member && m->joiner.is_persistent && m->joiner.plan.member &&
                       plan.token.relay_serial < m->joiner.plan.token.relay_serial)) {
                stay(m);
                return 0;
        }
        if (save_request(m, token, name, error) < 0)
                return -EIO;

        persist(m, &plan);
        announce(m);
        return 0;
}

void joiner_resume(Member *m) {
        _cleanup_free_ char *path = member_state_file(m, REQUEST_FILE);
        _cleanup_proto_ Trust__JoinRequest *request = NULL;
        _cleanup_buffer_ Buffer encoded = {};
        JoinPlan plan;

        if (read_file(path, REQUEST_SIZE_MAX, &encoded) < 0 ||
            !(request = proto_unpack(&trust__join_request__descriptor, buffer_bytes(&encoded))))
                return;

        if (isempty(request->token))
                (void) error_set(&m->joiner.problem, error_from_name(request->error_code), "%s",
                                 request->error_message);
        else if (make_plan(m, request->token, request->name, &plan, &m->joiner.problem) > 0) {
                persist(m, &plan);
                m->joiner.n_failures = 1;
        } else
                (void) unlink(path);
}

bool joiner_follow(Member *m, const Token *move) {
        _cleanup_free_ char *text = token_format(move);
        const Joiner *j = &m->joiner;
        Error error;

        if (move->relay_serial <= member_identity(m)->relay_serial ||
            (j->is_persistent && (!j->plan.member || move->relay_serial <= j->plan.token.relay_serial)))
                return false;

        int r = start(m, text, "", &error);
        if (r < 0)
                log_warning("Cannot follow the owner to the relay at %s: %s", move->relay.host,
                            error.message);
        return r >= 0;
}

static int attempt_for(Member *m, sd_bus_message *call, const JoinPlan *plan) {
        Error error;

        if (check_nobody_waits(m, &error) < 0)
                return bus_reply_error(call, &error);

        finish(m);
        m->joiner.plan = *plan;
        STRING_COPY(m->joiner.uid, bus_caller_uid(call));
        if (attempt(m, &error) < 0)
                return bus_reply_error(call, &error);

        m->joiner.call = sd_bus_message_ref(call);
        return 1;
}

int joiner_move_owner(Member *m, sd_bus_message *call, const char *token) {
        JoinPlan plan = { .member = member_identity(m) };
        Error error;

        if (token_parse(token, &plan.token, &error) < 0)
                return bus_reply_error(call, &error);
        if (plan.token.role != ROLE_OWNER)
                return bus_refuse(call, ERROR_INVALID_ARGUMENT,
                                  "Give the token that `nfltrctl relay init` prints on the new relay.");

        Key ticket_hash = token_ticket_hash(&plan.token);
        if (!key_equal(&plan.member->ticket_hash, &ticket_hash)) {
                STRING_COPY(plan.name, plan.member->self.name);
                return attempt_for(m, call, &plan);
        }
        if (plan.member->relay_serial == 0)
                return bus_refuse(call, ERROR_INVALID_ARGUMENT,
                                  "That token is from the relay that the fleet has now.");
        return reply_done(m, call);
}

int joiner_method_join(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *token, *name;
        JoinPlan plan;
        Error error;

        int r = sd_bus_message_read(call, "ss", &token, &name);
        if (r < 0)
                return r;

        r = make_plan(userdata, token, name, &plan, &error);
        if (r < 0)
                return bus_reply_error(call, &error);
        return r == 0 ? reply_done(userdata, call) : attempt_for(userdata, call, &plan);
}

int joiner_method_start(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *token, *name;
        Error error;

        int r = sd_bus_message_read(call, "ss", &token, &name);
        if (r < 0)
                return r;
        if (start(userdata, token, name, &error) < 0)
                return bus_reply_error(call, &error);

        STRING_COPY(((Member *) userdata)->joiner.uid, bus_caller_uid(call));
        return sd_bus_reply_method_return(call, NULL);
}
