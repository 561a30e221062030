#include "relay/server.h"
#include "base/log.h"
#include "base/text.h"
#include "net/peer-address.h"
#include "relay/health.h"
#include "relay/share.h"
#include "relay/streams.h"

/* Behind nginx every call is a connection, so the two have the same limits. */
#define CLIENTS_MAX 100000
#define PER_ACCOUNT_MAX 64000
#define PER_NODE_MAX 256
/* What a stranger may do on one connection. */
#define STRANGER_COST_MAX 64
#define SILENCE_TIMEOUT (45 * USEC_PER_SEC)
/* For the answer to an exchange that has waited for longer than that. */
#define ANSWER_TIMEOUT (10 * USEC_PER_SEC)

const Error unknown_key = { ERROR_UNAUTHENTICATED,
                            "The relay does not know this key. It may have been revoked." };

const Error no_such_method = { ERROR_UNIMPLEMENTED, "The relay has no such method." };

Client *client_ref(Client *c) {
        c->n_ref++;
        return c;
}

void client_unref(Client *c) {
        if (--c->n_ref == 0)
                free(c);
}

Client *client_begin_visit(Client *c) {
        c->n_visits++;
        return client_ref(c);
}

void client_end_visit(Client *c) {
        c->n_visits--;
        c->busy_until = MAX(c->busy_until, steady_now() + SILENCE_TIMEOUT - ANSWER_TIMEOUT);
        client_unref(c);
}

static void client_close(Client *c) {
        TAILQ_REMOVE(&c->manager->clients, c, link);
        c->manager->n_clients--;
        strangers_remove(&c->manager->strangers, &c->stranger);
        tally_unref(c->tally);
        connection_close(TAKE_PTR(c->connection), NULL);
        sd_event_source_disable_unref(c->timer);
        client_unref(c);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Client *c = userdata;
        usec_t deadline =
                MAX(connection_last_heard(c->connection) + SILENCE_TIMEOUT, c->busy_until + ANSWER_TIMEOUT);
        usec_t left = c->n_visits > 0 ? SILENCE_TIMEOUT : usec_until(deadline, steady_now());

        if (c->tally && left > 0 &&
            (c->is_vouched_for || router_authenticate(&c->manager->router, &c->key_hash)))
                timer_arm(c->manager->daemon->event, &c->timer, left, on_timer, c);
        else
                client_close(c);
        return 0;
}

static Machine *authenticate(Manager *m, const char *authorization, Key *ret_hash) {
        const char *digits = startswith_no_case(authorization, "Bearer ");
        Key key;

        if (!digits || hex_decode(digits, key.bytes, KEY_SIZE) < 0)
                return NULL;

        *ret_hash = sha256(KEY_BYTES(key));
        return router_authenticate(&m->router, ret_hash);
}

/* A hub has a stream to each node, and for a moment two. */
static size_t allowance(const Machine *machine) {
        return PER_NODE_MAX + (machine && role_is_hub(machine->role) ? 2 * machine->account->n_machines : 0);
}

static int refuse_excess(const char *what, size_t n_max, Error *error) {
        return error_set(error, ERROR_LIMIT_EXCEEDED,
                         "This machine may have %zu %s at the relay, and its account %d. Close some.", n_max,
                         what, PER_ACCOUNT_MAX);
}

static int admit_connection(Client *c, Tally *tally, size_t n_max, Error *error) {
        if (tally->n_connections >= n_max || tally->account->n_connections >= PER_ACCOUNT_MAX)
                return refuse_excess("connections", n_max, error);

        strangers_remove(&c->manager->strangers, &c->stranger);
        c->tally = tally_ref(tally);
        connection_charge(c->connection, tally);
        return 0;
}

int client_vouch(Client *c, Call *call, Tally *tally, Error *error) {
        if (c->tally || !c->connection)
                return 0;
        if (admit_connection(c, tally, PER_NODE_MAX, error) < 0)
                return -EDQUOT;

        c->is_vouched_for = true;
        call_charge(call, tally);
        return 0;
}

/* A refusal takes memory until it is read, so a client that goes on past one gets -ECONNABORTED. */
static int admit_call(Client *c, Call *call, const Machine *machine, const Key *key_hash, unsigned cost,
                      Error *error) {
        int r = 0;

        if (machine && !c->tally &&
            (r = admit_connection(c, machine->tally, allowance(machine), error)) >= 0) {
                c->key_hash = *key_hash;
                c->account = machine->account;
        }
        if (!c->tally)
                return (c->cost += cost) > STRANGER_COST_MAX ? -ECONNABORTED : r;

        Tally *tally = machine ? machine->tally : c->tally;
        size_t n_max = allowance(machine ?: router_authenticate(&c->manager->router, &c->key_hash));

        call_charge(call, tally);
        if (tally->n_calls > n_max + STREAMS_MAX || tally->account->n_calls > PER_ACCOUNT_MAX + STREAMS_MAX)
                return -ECONNABORTED;
        if (tally->n_calls > n_max || tally->account->n_calls > PER_ACCOUNT_MAX)
                return refuse_excess("calls", n_max, error);
        return 0;
}

static void deny_unknown_key(const Client *c, Call *call, const CallHeaders *headers, bool is_plain) {
        static const Error no_key = { ERROR_UNAUTHENTICATED,
                                      "This needs the header \"Authorization: Bearer KEY\"." };
        const char *address = connection_origin(c->connection);

        log_record(RECORD(DENIED, .asked_by = address, .reason = error_name(unknown_key.code)),
                   "Denied a call from %s, whose key is unknown or revoked.", address);
        api_refuse(call, is_plain, isempty(headers->authorization) ? &no_key : &unknown_key, 0);
}

static void serve_stream(Client *c, Call *call, const CallHeaders *headers, Machine *machine,
                         const Key *key_hash) {
        if (streq(headers->path, RELAY_METHOD("Connect")))
                stream_serve_session(c->manager, call, key_hash, c->serial);
        else if (streq(headers->path, RELAY_METHOD("Dial")))
                stream_serve_dial(c->manager, call, machine, headers->target);
        else if (streq(headers->path, RELAY_METHOD("Link")))
                stream_serve_link(c->manager, call, machine, headers->target);
        else if (streq(headers->path, RELAY_METHOD("Accept")))
                stream_serve_accept(c->manager, call, machine, headers->call);
        else
                call_finish(call, &no_such_method);
}

static void serve_unrouted(Manager *m, Call *call, const CallHeaders *headers) {
        if (startswith(headers->path, "/v1/"))
                api_refuse_route(m, call, headers);
        else if (startswith(headers->path, "/nfltr."))
                call_finish_with_text(call, 415, "this takes gRPC over HTTP/2\n");
        else if (!health_serve_request(m, call, headers))
                call_finish_with_text(call, 404, "not found\n");
}

static const Refusal *admit_visitor(Client *c, Call *call, const Share *share) {
        Error ignored;

        if (!c->tally) {
                if (!share_takes_connection(share) ||
                    admit_connection(c, share->tally, SHARE_CONNECTIONS_MAX, &ignored) < 0)
                        return &share_busy;
                c->is_vouched_for = true;
                visitor_keep_alive(c->fd);
        }
        call_charge(call, share->tally);
        return NULL;
}

/* One who is refused stays a stranger. */
static void serve_visitor(Client *c, Call *call, const CallHeaders *headers, bool is_plain) {
        struct in6_addr address = peer_address(c->fd);
        Share *share;
        Error ignored;

        const Refusal *refusal = visit_check(c->manager, &address, headers, &share);
        if (!refusal && is_plain && !(refusal = admit_visitor(c, call, share)))
                return visit_start(share, c, &address, call, headers);

        c->manager->shares.n_refusals++;
        if (admit_call(c, call, NULL, NULL, 1, &ignored) == -ECONNABORTED)
                client_close(c);
        else
                visit_refuse(call, is_plain ? refusal : NULL);
}

static void serve_api(Client *c, Call *call, const CallHeaders *headers, bool is_plain) {
        Manager *m = c->manager;
        const ApiMethod *method = is_plain ? api_find_route(m, headers) : api_find_rpc(m, headers->path);
        Key key_hash = {};
        Machine *machine = authenticate(m, headers->authorization, &key_hash);
        bool is_denied = !machine && (method ? method->access != ANYONE : !is_plain);
        Error error;

        int r = admit_call(c, call, machine, &key_hash, MAX(method ? method->cost : 0, 1U), &error);

        m->n_limit_hits += r < 0;
        m->n_unknown_keys += is_denied && !isempty(headers->authorization);
        if (r == -ECONNABORTED)
                client_close(c);
        else if (r < 0)
                api_refuse(call, is_plain, &error, 429);
        else if (is_plain && !method)
                serve_unrouted(m, call, headers);
        else if (startswith(headers->path, HEALTH_METHOD("")))
                health_serve_call(m, call, headers);
        else if (m->drain_deadline > 0)
                api_refuse(call, is_plain, &relay_draining, 0);
        else if (is_denied)
                deny_unknown_key(c, call, headers, is_plain);
        else if (method)
                api_serve(method, c, call, headers, is_plain, machine);
        else
                serve_stream(c, call, headers, machine, &key_hash);
}

static void serve(Client *c, Call *call, const CallHeaders *headers, bool is_plain) {
        (visit_is_meant(c, headers) ? serve_visitor : serve_api)(c, call, headers, is_plain);
}

static void on_call(Call *call, const CallHeaders *headers, void *userdata) {
        serve(userdata, call, headers, false);
}

static void on_request(Call *call, const CallHeaders *headers, void *userdata) {
        serve(userdata, call, headers, true);
}

static void on_close(const Error *error, void *userdata) {
        Client *c = userdata;

        c->connection = NULL;
        client_close(c);
}

void server_take(Manager *m, int fd) {
        static const ConnectionHandler handler = { on_call, on_close, on_request };
        Client *c = client_ref(new0(Client, 1));

        c->manager = m;
        c->fd = fd;
        c->serial = ++m->last_serial;
        c->connection = connection_accept(m->daemon->event, fd, m->tls, &handler, c);
        timer_arm(m->daemon->event, &c->timer, STRANGER_TIMEOUT, on_timer, c);
        TAILQ_INSERT_TAIL(&m->clients, c, link);
        m->n_clients++;

        Stranger *oldest = strangers_add(&m->strangers, &c->stranger, connection_origin(c->connection));
        if (!oldest && m->n_clients > CLIENTS_MAX)
                oldest = TAILQ_FIRST(&m->strangers.all);
        m->n_limit_hits += oldest != NULL;
        if (oldest)
                client_close((Client *) oldest);
}

static void on_accept(int fd, void *userdata) {
        if (!passthrough_take(userdata, fd))
                server_take(userdata, fd);
}

int server_start(Manager *m, Error *error) {
        TAILQ_INIT(&m->strangers.all);
        return doorway_open(m->daemon, on_accept, m, &m->doorway, error);
}

void server_stop(Manager *m) {
        m->doorway = doorway_free(m->doorway);
        TAILQ_FOREACH_SAFE(c, &m->clients, link)
                client_close(c);
}
