#include "relay/server.h"
#include "base/text.h"
#include "relay/service.h"
#include "relay/streams.h"

#define CLIENTS_MAX 50000
/* From connecting to the first call with a valid key. */
#define STRANGER_TIMEOUT (10 * USEC_PER_SEC)
#define SILENCE_TIMEOUT (45 * USEC_PER_SEC)

const Error unknown_key = { ERROR_UNAUTHENTICATED,
                            "The relay does not know this key. It may have been revoked." };

typedef struct Client {
        Manager *manager;
        TAILQ_ENTRY(Client) link;
        Connection *connection;
        sd_event_source *timer;
        bool is_known;
} Client;

const Error *bad_message(int result) {
        static const Error too_large = { ERROR_LIMIT_EXCEEDED, "A request has at most 1024 bytes." };
        static const Error malformed = { ERROR_INVALID_ARGUMENT,
                                         "The request is missing, compressed or malformed." };

        return result == -EMSGSIZE ? &too_large : &malformed;
}

static void client_free(Client *c) {
        TAILQ_REMOVE(&c->manager->clients, c, link);
        c->manager->n_clients--;
        connection_close(c->connection, NULL);
        sd_event_source_disable_unref(c->timer);
        free(c);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Client *c = userdata;
        usec_t left = usec_until(connection_last_heard(c->connection) + SILENCE_TIMEOUT, steady_now());

        if (c->is_known && left > 0)
                timer_arm(c->manager->daemon->event, &c->timer, left, on_timer, c);
        else
                client_free(c);
        return 0;
}

static Machine *authenticate(Manager *m, const char *authorization, Key *ret_hash) {
        static const char scheme[] = "Bearer ";
        Key key;

        if (strncasecmp(authorization, scheme, strlen(scheme)) != 0 ||
            hex_decode(authorization + strlen(scheme), key.bytes, KEY_SIZE) < 0)
                return NULL;

        *ret_hash = sha256(KEY_BYTES(key));
        return router_authenticate(&m->router, ret_hash);
}

static void on_call(Call *call, const CallHeaders *headers, void *userdata) {
        const UnaryMethod *method = unary_method_find(headers->path);
        Client *c = userdata;
        Manager *m = c->manager;
        Key key_hash = {};
        Machine *machine = authenticate(m, headers->authorization, &key_hash);

        c->is_known |= machine != NULL;

        if (!machine && !(method && unary_method_is_public(method)))
                call_finish(call, &unknown_key);
        else if (method)
                unary_method_serve(method, m, call, &key_hash);
        else if (streq(headers->path, RELAY_METHOD("Connect")))
                stream_serve_session(m, call, &key_hash);
        else if (streq(headers->path, RELAY_METHOD("Dial")))
                stream_serve_dial(m, call, machine, headers->target);
        else if (streq(headers->path, RELAY_METHOD("Accept")))
                stream_serve_accept(m, call, machine, headers->call);
        else
                call_finish(call, &(Error){ ERROR_UNIMPLEMENTED, "The relay has no such method." });
}

static void on_close(const Error *error, void *userdata) {
        Client *c = userdata;

        c->connection = NULL;
        client_free(c);
}

static void on_accept(int fd, void *userdata) {
        static const ConnectionHandler handler = { on_call, on_close };
        Manager *m = userdata;

        if (m->n_clients >= CLIENTS_MAX) {
                safe_close(fd);
                return;
        }

        Client *c = new0(Client, 1);

        c->manager = m;
        c->connection = connection_accept(m->daemon->event, fd, m->tls, &handler, c);
        timer_arm(m->daemon->event, &c->timer, STRANGER_TIMEOUT, on_timer, c);
        TAILQ_INSERT_TAIL(&m->clients, c, link);
        m->n_clients++;
}

int server_start(Manager *m, Error *error) {
        return daemon_listen(m->daemon, false, on_accept, m, &m->listener, error);
}

void server_stop(Manager *m) {
        m->listener = listener_free(m->listener);
        TAILQ_FOREACH_SAFE(c, &m->clients, link)
                client_free(c);
}
