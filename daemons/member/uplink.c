#include "member/uplink.h"
#include "relay.pb-c.h"

#define SESSION_EVENT_SIZE_MAX (4 * KIB)
#define REDIAL_DELAY_MIN (50 * USEC_PER_MSEC)
#define REDIAL_DELAY_MAX (5 * USEC_PER_SEC)
#define RETRY_AFTER_MAX (10 * USEC_PER_SEC)
/* From the TCP connection to the welcome. If all were equally patient, each would leave a busy relay's queue
 * just as its turn came. */
#define WELCOME_TIMEOUT_BASE (3500 * USEC_PER_MSEC)
#define WELCOME_TIMEOUT_SPREAD (3 * USEC_PER_SEC)
/* An attempt that has waited in vain has had its pause, and needs only jitter. */
#define FAILURES_AFTER_TIMEOUT 4U
/* Its answer resets the back-off. */
#define FIRST_HEARTBEAT_DELAY USEC_PER_SEC
/* A hub may have last heard a node one interval before a cut. The node notices within another interval and
 * this, which leaves it 6 of the hub's 32 s to come back. */
#define ANSWER_TIMEOUT (6 * USEC_PER_SEC)

#define REQUEST(KIND, member, value)                                                              \
        (&(Relay__SessionRequest) { PROTOBUF_C_MESSAGE_INIT(&relay__session_request__descriptor), \
                                    RELAY__SESSION_REQUEST__KIND_##KIND, .member = (value) })

struct Uplink {
        sd_event *event;
        const Identity *identity;
        const UplinkHandler *handler;
        void *userdata;
        void (*on_link)(uint64_t call, void *userdata);
        void *link_userdata;
        char instance_id[RANDOM_ID_SIZE], stamp[RANDOM_ID_SIZE];

        Connection *connection;
        Call *session;
        bool is_up;
        /* Heartbeats while there is a connection, the redial while there is none. */
        sd_event_source *timer;
        /* When the next heartbeat is due, and when the first one left since the relay was last heard. */
        usec_t next_heartbeat, asked;
        usec_t welcome_timeout, retry_after;
        unsigned n_failures;
        Error problem;
};

static int on_timer(sd_event_source *source, usec_t now, void *userdata);

/* Between @least and twice that. */
static usec_t with_jitter(usec_t least) {
        usec_t jitter;

        random_bytes(&jitter, sizeof(jitter));
        return least + jitter % least;
}

usec_t redial_delay(unsigned n_failures) {
        return with_jitter(MIN(REDIAL_DELAY_MIN << MIN(n_failures, 16U), REDIAL_DELAY_MAX) / 2);
}

/* The closed list of errors that dialling again cannot mend. */
static const char *fatal_remedy(ErrorCode code) {
        switch (code) {
        case ERROR_UNAUTHENTICATED:
                return "Join again with a new token.";
        case ERROR_VERSION_REFUSED:
                return "Upgrade nfltr.";
        case ERROR_SESSION_REPLACED:
                return "If this machine is a clone, join it under a name of its own.";
        default:
                return NULL;
        }
}

static void go_down(Uplink *u, const Error *error) {
        const char *remedy = fatal_remedy(error->code);
        usec_t delay = redial_delay(u->n_failures++), retry_after = EXCHANGE(u->retry_after, 0);

        if (retry_after > 0)
                delay = MAX(delay, with_jitter(retry_after));

        (void) error_set(&u->problem, error->code, "%s %s", error->message, remedy ?: "Trying again.");
        u->is_up = false;
        u->session = call_cancel(u->session);
        connection_close(TAKE_PTR(u->connection), error);

        timer_arm(u->event, &u->timer, remedy ? USEC_INFINITY : delay, on_timer, u);
        u->handler->on_change(false, u->userdata);
}

/* A session is dead once a heartbeat has gone unanswered and nothing else has arrived either. */
static usec_t silence_deadline(const Uplink *u) {
        usec_t heard = connection_last_heard(u->connection);

        if (!u->is_up)
                return heard + u->welcome_timeout;
        return u->asked > heard ? MAX(u->asked, heard + HEARTBEAT_INTERVAL) + ANSWER_TIMEOUT : USEC_INFINITY;
}

static void schedule(Uplink *u) {
        timer_arm(u->event, &u->timer, usec_until(MIN(u->next_heartbeat, silence_deadline(u)), steady_now()),
                  on_timer, u);
}

static void on_event(Uplink *u, const Relay__SessionEvent *event) {
        const UplinkHandler *h = u->handler;
        bool has_arrived = event->kind_case == RELAY__SESSION_EVENT__KIND_ARRIVED;

        if (event->kind_case == RELAY__SESSION_EVENT__KIND_RETRY_AFTER_MS)
                u->retry_after = MIN(event->retry_after_ms * USEC_PER_MSEC, RETRY_AFTER_MAX);
        else if (!u->is_up) {
                if (event->kind_case != RELAY__SESSION_EVENT__KIND_WELCOME)
                        return go_down(u, &(Error) { ERROR_STREAM_ERROR, "The relay sent no welcome." });
                u->is_up = true;
                u->next_heartbeat = steady_now() + FIRST_HEARTBEAT_DELAY;
                schedule(u);
                u->problem = (Error) {};
                STRING_COPY(u->stamp,
                            random_id_is_valid(event->welcome->stamp) ? event->welcome->stamp : "");
                h->on_change(true, u->userdata);
        } else if (event->kind_case == RELAY__SESSION_EVENT__KIND_HEARTBEAT) {
                /* Only a session that lasts resets the back-off. */
                u->n_failures = 0;
                schedule(u);
                if (h->on_heartbeat)
                        h->on_heartbeat(u->userdata);
        } else if (event->kind_case == RELAY__SESSION_EVENT__KIND_INCOMING)
                h->on_incoming(event->incoming->call, u->userdata);
        else if (event->kind_case == RELAY__SESSION_EVENT__KIND_INCOMING_LINK && u->on_link)
                u->on_link(event->incoming_link->call, u->link_userdata);
        else if (event->kind_case == RELAY__SESSION_EVENT__KIND_STAMPED) {
                if (h->on_stamped && random_id_is_valid(event->stamped))
                        h->on_stamped(event->stamped, u->userdata);
        } else if (h->on_presence &&
                   (has_arrived || event->kind_case == RELAY__SESSION_EVENT__KIND_DEPARTED)) {
                const char *name = (has_arrived ? event->arrived : event->departed)->name;

                if (name_is_valid(name))
                        h->on_presence(name, has_arrived, u->userdata);
        }
}

static void on_input(Call *call, void *userdata) {
        Uplink *u = userdata;

        while (u->session == call) {
                _cleanup_proto_ Relay__SessionEvent *event = NULL;

                int r = frame_take(call_input(call), SESSION_EVENT_SIZE_MAX,
                                   &relay__session_event__descriptor, &event);
                if (r < 0)
                        go_down(u, &(Error) { ERROR_STREAM_ERROR, "The relay sent a malformed message." });
                if (r <= 0)
                        return;
                on_event(u, event);
        }
}

/* A connection that ends takes the session with it, so this covers both. */
static void on_session_close(const Error *error, void *userdata) {
        Uplink *u = userdata;

        u->session = NULL;
        go_down(u, error ?: &(Error) { ERROR_STREAM_ERROR, "The relay ended the session." });
}

typedef struct LabelList {
        Relay__OperatorLabels message;
        Presence__Label labels[LABELS_MAX], *pointers[LABELS_MAX];
        char keys[LABELS_MAX][NAME_SIZE];
} LabelList;

static void list_labels(const Uplink *u, LabelList *list) {
        relay__operator_labels__init(&list->message);
        list->message.labels = list->pointers;

        STRV_FOREACH(pair, u->handler->get_labels ? u->handler->get_labels(u->userdata) : NULL) {
                size_t i = list->message.n_labels++, key_size = strcspn(*pair, "=");

                assert(i < LABELS_MAX && key_size < NAME_SIZE);

                string_copy(list->keys[i], key_size + 1, *pair);
                presence__label__init(list->pointers[i] = &list->labels[i]);
                list->labels[i].key = list->keys[i];
                list->labels[i].value = *pair + key_size + 1;
        }
}

void uplink_update_labels(Uplink *u) {
        LabelList list;

        if (!u || !u->session)
                return;

        list_labels(u, &list);
        call_send(u->session, REQUEST(LABELS, labels, &list.message));
}

static void dial(Uplink *u) {
        static const CallHandler handler = { .on_input = on_input, .on_close = on_session_close };
        Relay__Hello hello = RELAY__HELLO__INIT;
        LabelList list;

        list_labels(u, &list);
        hello.labels = list.message.labels;
        hello.n_labels = list.message.n_labels;
        hello.version = RELAY_PROTOCOL_VERSION;
        hello.instance_id = u->instance_id;
        hello.takes_links = u->on_link != NULL;

        u->next_heartbeat = USEC_INFINITY;
        u->asked = 0;
        u->welcome_timeout = WELCOME_TIMEOUT_BASE + with_jitter(WELCOME_TIMEOUT_SPREAD);
        u->connection = connection_dial(u->event, &u->identity->relay, NULL, NULL);
        u->session = call_start(u->connection,
                                &(CallHeaders) { RELAY_METHOD("Connect"), u->identity->authorization },
                                &handler, u);
        call_send(u->session, REQUEST(HELLO, hello, &hello));
}

void uplink_probe(Uplink *u) {
        if (u->is_up)
                call_send(u->session, REQUEST(HEARTBEAT, heartbeat, &(Relay__Empty) RELAY__EMPTY__INIT));
}

void uplink_leave_stamp(Uplink *u, const char *stamp) {
        if (u->is_up)
                call_send(u->session, REQUEST(STAMP, stamp, (char *) stamp));
}

void uplink_redial(Uplink *u) {
        if (fatal_remedy(u->problem.code))
                return;

        u->n_failures = 0;
        if (u->connection)
                go_down(u, &(Error) { ERROR_STREAM_ERROR, "The connection to the relay may be stale." });
        timer_arm(u->event, &u->timer, 0, on_timer, u);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Uplink *u = userdata;

        now = steady_now();
        if (!u->connection)
                dial(u);
        /* A heartbeat that is this late means that the machine has slept. */
        else if (now >= silence_deadline(u) || usec_until(now, u->next_heartbeat) > 3 * HEARTBEAT_INTERVAL) {
                u->n_failures = MIN(u->n_failures, FAILURES_AFTER_TIMEOUT);
                go_down(u, &(Error) { ERROR_STREAM_ERROR, "The relay has been silent for too long." });
                return 0;
        } else if (now >= u->next_heartbeat) {
                /* Counted from the welcome, they fall together with the channels', which saves wake-ups. */
                u->next_heartbeat = now + HEARTBEAT_INTERVAL - (u->asked == 0 ? FIRST_HEARTBEAT_DELAY : 0);
                if (u->asked <= connection_last_heard(u->connection))
                        u->asked = now;
                uplink_probe(u);
        }

        schedule(u);
        return 0;
}

Uplink *uplink_new(sd_event *event, const Identity *identity, const UplinkHandler *handler, void *userdata) {
        Uplink *u = new0(Uplink, 1);

        *u = (Uplink) { .event = event, .identity = identity, .handler = handler, .userdata = userdata };
        random_id_make(u->instance_id);
        timer_arm(event, &u->timer, 0, on_timer, u);
        return u;
}

void uplink_take_links(Uplink *u, void (*on_link)(uint64_t call, void *userdata), void *userdata) {
        u->on_link = on_link;
        u->link_userdata = userdata;
}

Uplink *uplink_free(Uplink *u) {
        if (!u)
                return NULL;

        u->is_up = false;
        /* Ending the session would end our channels before the relay has read their last words. */
        if (u->session)
                call_set_handler(u->session, NULL, NULL);
        connection_close(u->connection, NULL);
        sd_event_source_disable_unref(u->timer);
        return mfree(u);
}

Connection *uplink_connection(const Uplink *u) {
        return u && u->is_up ? u->connection : NULL;
}

const char *uplink_stamp(const Uplink *u) {
        return u->stamp;
}

const char *uplink_problem(const Uplink *u) {
        return u ? u->problem.message : "";
}
