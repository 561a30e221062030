#include "relay/streams.h"
#include "base/log.h"
#include "base/parse.h"
#include "net/link.h"
#include "relay/server.h"

/* Room for the presence of every machine that an account may have. */
#define SESSION_BACKLOG_MAX (4 * MIB)
/* Longer than a session waits for its next heartbeat, unless that is stuck. */
#define REASSURANCE_INTERVAL (HEARTBEAT_INTERVAL + USEC_PER_SEC)
#define UNSYNCED_STAMPS_MAX 16

typedef struct Stream {
        Manager *manager;
        Call *call;

        /* A session, which has a machine once it has said hello. */
        Key key_hash;
        Machine *machine;
        sd_event_source *eviction;
        usec_t last_answer;
        uint64_t connection;

        Route *route;
} Stream;

static Stream *stream_new(Manager *m, Call *call, const CallHandler *handler) {
        Stream *s = new0(Stream, 1);

        *s = (Stream) { m, call };
        call_set_handler(call, handler, s);
        return s;
}

static void stream_end(void *stream, const Error *error) {
        Stream *s = stream;

        if (s->machine) {
                log_record(RECORD(NONE, .machine = s->machine->name, .account = s->machine->account->name),
                           "%s/%s has disconnected.", s->machine->account->name, s->machine->name);
                manager_changed(s->manager);
        }
        call_finish(s->call, error);
        sd_event_source_disable_unref(s->eviction);
        free(s);
}

static void session_close(Stream *s, const Error *why) {
        if (s->machine)
                router_close_session(&s->manager->router, s->machine, why);
        else
                stream_end(s, why);
}

static int on_eviction(sd_event_source *source, usec_t now, void *userdata) {
        Stream *s = userdata;

        s->call = call_cancel(s->call);
        session_close(s, NULL);
        return 0;
}

static void session_notify(void *stream, const Relay__SessionEvent *event) {
        Stream *s = stream;

        /* The router is in the middle of something, so a client that does not read is evicted later. */
        if (s->eviction || call_backlog(s->call) > SESSION_BACKLOG_MAX)
                timer_arm(s->manager->daemon->event, &s->eviction, 0, on_eviction, s);
        else
                call_send(s->call, event);
}

const RouterActions stream_actions = { session_notify, stream_end, api_forget_caller };

static void give_sign_of_life(Stream *session, const Relay__SessionEvent *event) {
        session->last_answer = steady_now();
        session_notify(session, event);
}

static void on_stamp_stored(const StoreJob *job, const Error *error) {
        Manager *m = job->userdata;
        Machine *machine = router_authenticate(&m->router, &job->key_hash);

        /* It may have been revoked meanwhile, and have joined again. */
        if (!machine || machine->n_unsynced_stamps == 0)
                return;

        machine->n_unsynced_stamps--;
        /* The hub sends it again. Ending the session would let a full disk stop the routing. */
        if (!error && machine->session && machine->session_id == job->session_id)
                session_notify(machine->session, SESSION_EVENT(STAMPED, stamped, (char *) job->stamp));
}

static int take_stamp(Stream *s, const char *stamp, Error *error) {
        Machine *machine = s->machine;
        StoreJob job = { STORE_STAMP, .key_hash = s->key_hash, .on_done = on_stamp_stored,
                         .userdata = s->manager, .session_id = machine->session_id };

        if (!role_is_hub(machine->role))
                return error_set(error, ERROR_PERMISSION_DENIED, "Only a hub may leave a stamp.");
        if (!random_id_is_valid(stamp))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A stamp is 32 hexadecimal digits.");
        if (machine->n_unsynced_stamps >= UNSYNCED_STAMPS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "At most %d stamps may await their answer.",
                                 UNSYNCED_STAMPS_MAX);

        STRING_COPY(job.account, machine->account->name);
        STRING_COPY(job.stamp, stamp);
        int r = store_submit(s->manager->store, &job, error);
        if (r < 0)
                return r;

        STRING_COPY(machine->stamp, stamp);
        machine->n_unsynced_stamps++;
        return 0;
}

static int session_request(Stream *s, const Relay__SessionRequest *request, Error *error) {
        Router *router = &s->manager->router;

        if ((request->kind_case == RELAY__SESSION_REQUEST__KIND_HELLO) != !s->machine)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A session starts with a hello, and has only one.");

        /* A hub counts a node's silence only while its own heartbeats are answered. */
        if (s->manager->drain_deadline > 0)
                return s->machine ? 0 : error_copy(error, &relay_draining);

        if (s->machine) {
                if (request->kind_case == RELAY__SESSION_REQUEST__KIND_STAMP)
                        return take_stamp(s, request->stamp, error);
                if (request->kind_case == RELAY__SESSION_REQUEST__KIND_LABELS)
                        return machine_set_operator_labels(s->machine, LABELS_OF(request->labels, labels),
                                                           error);
                if (request->kind_case == RELAY__SESSION_REQUEST__KIND_HEARTBEAT)
                        give_sign_of_life(
                                s, SESSION_EVENT(HEARTBEAT, heartbeat, &(Relay__Empty) RELAY__EMPTY__INIT));
                return 0;
        }

        Machine *machine = router_authenticate(router, &s->key_hash);
        if (!machine)
                return error_copy(error, &unknown_key);

        /* It may come from a process that has died since, and must not stop its successor as a clone would.
         */
        if (machine->session && ((Stream *) machine->session)->connection > s->connection)
                return error_set(error, ERROR_STREAM_ERROR,
                                 "This machine has a session on a newer connection.");

        int r = router_open_session(router, machine, request->hello, s, error);
        if (r < 0)
                return r;

        s->machine = machine;
        s->last_answer = steady_now();
        log_record(RECORD(NONE, .machine = machine->name, .account = machine->account->name),
                   "%s/%s has connected.", machine->account->name, machine->name);
        manager_changed(s->manager);
        return 0;
}

static void on_session_input(Call *call, void *userdata) {
        static const Error too_large = { ERROR_LIMIT_EXCEEDED, "A session's message has at most 32 KiB." };
        Stream *s = userdata;
        Error error;

        for (;;) {
                _cleanup_proto_ Relay__SessionRequest *request = NULL;

                int r = frame_take(call_input(call), LABELS_MESSAGE_SIZE_MAX,
                                   &relay__session_request__descriptor, &request);
                if (r == 0)
                        break;
                if (r < 0)
                        return session_close(s, r == -EMSGSIZE ? &too_large : bad_message(r));
                if (session_request(s, request, &error) < 0)
                        return session_close(s, &error);
        }

        if (call_input_ended(call))
                session_close(s, NULL);
}

static void on_session_close(const Error *error, void *userdata) {
        Stream *s = userdata;

        s->call = NULL;
        session_close(s, error);
}

void stream_serve_session(Manager *m, Call *call, const Key *key_hash, uint64_t connection) {
        static const CallHandler handler = { .on_input = on_session_input, .on_close = on_session_close };
        Stream *s = stream_new(m, call, &handler);

        s->key_hash = *key_hash;
        s->connection = connection;
        call_make_urgent(call);
}

static Stream *other_half(const Stream *s) {
        return s->route->caller == s ? s->route->callee : s->route->caller;
}

static void forward(Manager *m, Call *from, Call *to) {
        m->n_bytes_forwarded += call_input(from)->size;
        call_forward(to, call_input(from));
}

/* Bytes are passed on unread. Until there is a callee they wait here, and the window bounds them. */
static void on_route_input(Call *call, void *userdata) {
        Stream *s = userdata, *other = other_half(s);
        Stream *session = (s->route->caller == s ? s->route->from : s->route->to)->session;

        /* On a slow link the sender's heartbeat waits behind these bytes, and it would give the link up. */
        if (session && steady_now() > session->last_answer + REASSURANCE_INTERVAL)
                give_sign_of_life(session, &(Relay__SessionEvent) RELAY__SESSION_EVENT__INIT);

        if (other)
                forward(s->manager, call, other->call);
        if (call_input_ended(call))
                router_close_route(&s->manager->router, s->route, NULL);
}

/* A sender gets credit only for what has left towards the receiver: flow control from end to end. */
static void on_route_sent(Call *call, size_t n, void *userdata) {
        call_credit(other_half(userdata)->call, n);
}

static void on_route_close(const Error *error, void *userdata) {
        Stream *s = userdata;

        s->call = NULL;
        router_close_route(&s->manager->router, s->route,
                           &(Error) { ERROR_STREAM_ERROR, "The stream from the other machine was cut." });
}

static Stream *route_stream_new(Manager *m, Call *call) {
        static const CallHandler handler = { on_route_input, on_route_sent, on_route_close };

        call_hold_credit(call);
        return stream_new(m, call, &handler);
}

void stream_serve_dial(Manager *m, Call *call, Machine *machine, const char *target) {
        Stream *s = route_stream_new(m, call);
        Error error;

        if (router_dial(&m->router, machine, target, s, &s->route, &error) < 0)
                return stream_end(s, &error);

        call_make_urgent(call);
}

void stream_serve_link(Manager *m, Call *call, Machine *machine, const char *target) {
        Stream *s = route_stream_new(m, call);
        Error error;

        if (router_link(&m->router, machine, target, s, &s->route, &error) < 0)
                stream_end(s, &error);
}

void stream_serve_accept(Manager *m, Call *call, Machine *machine, const char *route_id) {
        Stream *s = route_stream_new(m, call);
        uint64_t id = 0;
        Error error;

        (void) parse_unsigned(route_id, 1, UINT64_MAX, &id);
        if (router_accept(machine, id, s, &s->route, &error) < 0)
                return stream_end(s, &error);

        if (s->route->is_link) {
                call_widen_window(call, LINK_CARRIER_WINDOW);
                call_widen_window(other_half(s)->call, LINK_CARRIER_WINDOW);
        } else
                call_make_urgent(call);
        forward(m, other_half(s)->call, call);
}
