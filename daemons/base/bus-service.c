#include "base/bus-service.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/index.h"
#include "base/log.h"
#include "base/names.h"
#include "base/polkit.h"

#define PEERS_MAX 4096
#define UNREAD_MESSAGES_MAX 4096
#define DRIVER "org.freedesktop.DBus"

/* A client: one connection to the control socket, or one name on the bus. */
typedef struct Caller {
        BusService *service;
        TAILQ_ENTRY(Caller) link;
        char name[NAME_SIZE];
        void *state;

        /* A peer */
        sd_bus *bus;
        sd_event_source *catch_up;
        bool is_subscribed, has_all_objects;

        /* A name on the bus */
        sd_bus_track *track;
} Caller;

struct BusService {
        sd_event *event;
        const BusServiceHandler *handler;
        void *userdata;

        Listener *listener;
        sd_bus *bus;
        Polkit *polkit;

        TAILQ_HEAD(, Caller) callers;
        Index callers_by_key;
        size_t n_callers, n_subscribers;
};

/* A peer is found by its connection's description, and a bus client by its unique name. */
static Caller *caller_new(BusService *s, const char *key) {
        Caller *c = new0(Caller, 1);

        c->service = s;
        STRING_COPY(c->name, key);
        index_add(&s->callers_by_key, c->name);
        TAILQ_INSERT_TAIL(&s->callers, c, link);
        s->n_callers++;
        return c;
}

static void caller_free(Caller *c) {
        BusService *s = c->service;

        TAILQ_REMOVE(&s->callers, c, link);
        index_remove(&s->callers_by_key, c->name);
        s->n_callers--;
        s->n_subscribers -= c->is_subscribed;

        if (c->state)
                s->handler->on_caller_gone(c->state, s->userdata);
        sd_bus_track_unref(c->track);
        sd_event_source_disable_unref(c->catch_up);
        sd_bus_close_unref(c->bus);
        free(c);
}

static int on_name_gone(sd_bus_track *track, void *userdata) {
        caller_free(userdata);
        return 1;
}

void **bus_service_caller_state(BusService *s, sd_bus_message *call) {
        sd_bus *bus = sd_bus_message_get_bus(call);
        const char *key = NULL;

        if (bus == s->bus)
                key = sd_bus_message_get_sender(call);
        else
                (void) sd_bus_get_description(bus, &key);
        if (!key)
                return NULL;

        Caller *c = INDEX_FIND(&s->callers_by_key, key, Caller, name);
        if (c || bus != s->bus)
                return c ? &c->state : NULL;

        c = caller_new(s, key);
        if (sd_bus_track_new(bus, &c->track, on_name_gone, c) < 0 ||
            sd_bus_track_add_sender(c->track, call) < 0) {
                caller_free(c);
                return NULL;
        }
        return &c->state;
}

void bus_service_forget_callers(BusService *s) {
        Caller *c;

        TAILQ_FOREACH(c, &s->callers, link)
                if (c->state)
                        s->handler->on_caller_gone(TAKE_PTR(c->state), s->userdata);
}

/* What sd-bus read together with the end of the handshake stays in its buffer until the peer says more. */
static int catch_up(sd_event_source *source, void *userdata) {
        Caller *c = userdata;
        sd_bus *bus = sd_bus_ref(c->bus);

        /* A message may free the caller, which closes its bus. */
        if (sd_bus_process(bus, NULL) > 0 && sd_bus_is_open(bus) > 0)
                defer_arm(c->service->event, &c->catch_up, SD_EVENT_PRIORITY_NORMAL, catch_up, c);
        sd_bus_unref(bus);
        return 0;
}

static int add_usual_objects(const BusService *s, sd_bus *bus) {
        return s->handler->add_usual_objects ? s->handler->add_usual_objects(bus, s->userdata) : 0;
}

static int add_objects_for(Caller *c, sd_bus_message *m) {
        const BusServiceHandler *handler = c->service->handler;

        if (!sd_bus_message_is_method_call(m, NULL, NULL) ||
            (handler->usual_path && startswith(sd_bus_message_get_path(m), handler->usual_path)) ||
            EXCHANGE(c->has_all_objects, true))
                return 0;
        return handler->add_objects(c->bus, c->service->userdata);
}

/* Answers the little that stock clients ask of a bus, so that `busctl --address` works on the socket. */
static int on_peer_message(sd_bus_message *m, void *userdata, sd_bus_error *error) {
        Caller *c = userdata;
        uint64_t n_unread = 0;

        if (sd_bus_message_is_signal(m, DRIVER ".Local", "Disconnected") ||
            (sd_bus_get_n_queued_write(c->bus, &n_unread) >= 0 && n_unread > UNREAD_MESSAGES_MAX) ||
            add_objects_for(c, m) < 0) {
                caller_free(c);
                return 1;
        }
        if (sd_bus_message_is_signal(m, DRIVER ".Local", "Connected"))
                defer_arm(c->service->event, &c->catch_up, SD_EVENT_PRIORITY_NORMAL, catch_up, c);
        if (sd_bus_message_is_method_call(m, DRIVER, "Hello"))
                return sd_bus_reply_method_return(m, "s", ":1.1");
        if (sd_bus_message_is_method_call(m, DRIVER, "AddMatch")) {
                c->service->n_subscribers += !EXCHANGE(c->is_subscribed, true);
                (void) sd_bus_reply_method_return(m, NULL);
                return 1;
        }
        return 0;
}

static int serve_peer(Caller *c, int fd) {
        _cleanup_close_ int owned = fd;
        BusService *s = c->service;
        sd_id128_t id;

        random_bytes(&id, sizeof(id));

        int r = sd_bus_new(&c->bus);
        if (r >= 0)
                r = sd_bus_set_fd(c->bus, fd, fd);
        if (r < 0)
                return r;
        TAKE_FD(owned);

        /* The socket's mode has authorised the peer. */
        if ((r = sd_bus_set_server(c->bus, true, id)) < 0 || (r = sd_bus_set_trusted(c->bus, true)) < 0 ||
            (r = sd_bus_set_description(c->bus, c->name)) < 0 ||
            (r = sd_bus_set_sender(c->bus, s->handler->name)) < 0 ||
            (r = sd_bus_set_close_on_exit(c->bus, false)) < 0 ||
            (r = sd_bus_set_connected_signal(c->bus, true)) < 0 ||
            (r = sd_bus_add_filter(c->bus, NULL, on_peer_message, c)) < 0 ||
            (r = add_usual_objects(s, c->bus)) < 0 || (r = sd_bus_start(c->bus)) < 0)
                return r;
        return sd_bus_attach_event(c->bus, s->event, SD_EVENT_PRIORITY_NORMAL);
}

static void on_peer(int fd, void *userdata) {
        BusService *s = userdata;
        char key[NAME_SIZE];

        if (s->n_callers >= PEERS_MAX) {
                log_warning("Refusing a client: %d are connected already.", PEERS_MAX);
                safe_close(fd);
                return;
        }

        random_id_make(key);
        Caller *c = caller_new(s, key);
        if (serve_peer(c, fd) < 0)
                caller_free(c);
}

static int connect_bus(BusService *s, Scope scope) {
        int r = scope == SCOPE_SYSTEM ? sd_bus_open_system(&s->bus) : sd_bus_open_user(&s->bus);

        if (r >= 0 && scope == SCOPE_SYSTEM)
                r = polkit_guard(s->bus, s->handler->action, &s->polkit);
        if (r < 0 || (r = add_usual_objects(s, s->bus)) < 0 ||
            (r = s->handler->add_objects(s->bus, s->userdata)) < 0 ||
            (r = sd_bus_set_close_on_exit(s->bus, false)) < 0 ||
            (r = sd_bus_request_name(s->bus, s->handler->name, 0)) < 0)
                return r;
        return sd_bus_attach_event(s->bus, s->event, SD_EVENT_PRIORITY_NORMAL);
}

static void disconnect_bus(BusService *s) {
        s->polkit = polkit_free(s->polkit);
        s->bus = sd_bus_close_unref(s->bus);
}

int bus_service_new(Daemon *daemon, const BusServiceHandler *handler, void *userdata, BusService **ret,
                    Error *error) {
        BusService *s = new0(BusService, 1);

        *s = (BusService) { .event = daemon->event, .handler = handler, .userdata = userdata };
        TAILQ_INIT(&s->callers);

        int r = daemon_listen(daemon, true, on_peer, s, &s->listener, error);
        if (r < 0) {
                bus_service_free(s);
                return r;
        }

        if (daemon->layout.scope != SCOPE_DIRECTORY && (r = connect_bus(s, daemon->layout.scope)) < 0) {
                (void) log_warning_errno(r, "Cannot join the bus, so only the control socket works: %m");
                disconnect_bus(s);
        }

        *ret = s;
        return 0;
}

BusService *bus_service_free(BusService *s) {
        if (!s)
                return NULL;

        TAILQ_FOREACH_SAFE(c, &s->callers, link)
                caller_free(c);
        disconnect_bus(s);
        listener_free(s->listener);
        return mfree(s);
}

void bus_service_emit(BusService *s, void (*emit)(sd_bus *bus, void *userdata), void *userdata) {
        Caller *c;

        if (s->bus)
                emit(s->bus, userdata);
        if (s->n_subscribers == 0)
                return;

        TAILQ_FOREACH(c, &s->callers, link) {
                uint64_t n_unread;

                if (c->is_subscribed && sd_bus_get_n_queued_write(c->bus, &n_unread) >= 0 &&
                    n_unread < UNREAD_MESSAGES_MAX)
                        emit(c->bus, userdata);
        }
}

typedef struct Change {
        const char *path, *interface;
        const char *const *names;
} Change;

static void emit_change(sd_bus *bus, void *userdata) {
        const Change *change = userdata;

        (void) sd_bus_emit_properties_changed_strv(bus, change->path, change->interface,
                                                   (char **) change->names);
}

void bus_service_emit_changed(BusService *s, const char *path, const char *interface,
                              const char *const *names) {
        bus_service_emit(s, emit_change, &(Change) { path, interface, names });
}
