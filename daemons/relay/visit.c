/* One request to a share, on a session of its own. Each side gets credit only for what the other has taken.
 */

#include <netinet/tcp.h>

#include "net/fields.h"
#include "net/peer-address.h"
#include "relay/share.h"

/* It has to cover the way to the visitor, and the way to the machine. */
#define UPLOAD_WINDOW (4 * MIB)
/* With no more than this left to send, the visitor's connection can see to the rest. */
#define TAIL_SIZE_MAX (64 * KIB)
/* For the server to close after its answer. A reset at once would be an error in its log. */
#define CLOSE_TIMEOUT (5 * USEC_PER_SEC)
#define KEEP_ALIVE_IDLE_SECONDS 30
#define KEEP_ALIVE_INTERVAL_SECONDS 10
#define KEEP_ALIVE_PROBES 3

typedef struct Visit {
        LIST_ENTRY(Visit) link;
        Client *client;
        /* Either may go first. */
        Call *call, *session;
        Translation translation;
        bool has_responded, has_request;
        /* Bytes that each has sent, and has had no credit for. */
        size_t n_owed_to_visitor, n_owed_to_server;
        sd_event_source *timer;
} Visit;

const Refusal share_busy = { 503, "This share has too many visitors. Try again later.\n" };
static const Error cancelled = { ERROR_CONNECTION_RESET, "The visit is over." };

void visitor_keep_alive(int fd) {
        (void) setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int) { KEEP_ALIVE_IDLE_SECONDS }, sizeof(int));
        (void) setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int) { KEEP_ALIVE_INTERVAL_SECONDS },
                          sizeof(int));
        (void) setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int) { KEEP_ALIVE_PROBES }, sizeof(int));
        (void) setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int) { 1 }, sizeof(int));
}

static const char *authority_of(const CallHeaders *headers) {
        return call_header(headers, ":authority") ?: call_header(headers, "host");
}

bool visit_is_meant(const Client *c, const CallHeaders *headers) {
        return is_share_host(c->manager, connection_server_name(c->connection)) ||
               is_share_host(c->manager, call_header(headers, ":authority")) ||
               is_share_host(c->manager, call_header(headers, "host"));
}

const Refusal *visit_check(const Manager *m, const struct in6_addr *address, const CallHeaders *headers,
                           Share **ret) {
        static const Refusal misdirected = { 421, "This connection is for another host.\n" },
                             unknown = { 404, "No share is here. It has expired or was removed, or its "
                                              "machine is not connected.\n" },
                             forbidden = { 403, "This share is closed to your address.\n" },
                             no_token = { 401, "This share needs a bearer token.\n", "Bearer" },
                             no_password = { 401, "This share needs a user name and password.\n",
                                             "Basic realm=\"share\", charset=\"UTF-8\"" };
        const char *authority = authority_of(headers);
        Share *s = *ret = share_find(m, authority);

        if (!is_share_host(m, authority) || (s && s->is_passthrough))
                return &misdirected;
        if (!s)
                return &unknown;
        if (!restrictions_allow_address(&s->restrictions, address))
                return &forbidden;
        if (!restrictions_allow_authorization(&s->restrictions, headers->authorization))
                return s->restrictions.scheme == SHARE__SCHEME__BASIC ? &no_password : &no_token;
        return share_has_room(s) ? NULL : &share_busy;
}

void visit_refuse(Call *call, const Refusal *refusal) {
        if (!refusal) {
                call_finish(call, &(Error) { ERROR_UNIMPLEMENTED,
                                             "A share carries gRPC only with --passthrough." });
                return;
        }

        _cleanup_free_ char *length = xasprintf("%zu", strlen(refusal->text));

        call_respond(call, refusal->status,
                     (const char *[]) { "content-type", "text/plain; charset=utf-8", "content-length",
                                        length, "cache-control", "no-store", "www-authenticate",
                                        refusal->challenge, NULL });
        call_write(call, bytes_from_string(refusal->text));
        call_finish(call, NULL);
}

/* Cuts whichever side is left. */
static void visit_free(Visit *v) {
        LIST_REMOVE(v, link);
        call_cancel(v->call);
        if (v->session)
                session_abort(v->session, &cancelled);
        client_end_visit(v->client);
        translation_done(&v->translation);
        sd_event_source_disable_unref(v->timer);
        free(v);
}

static void visit_fail(Visit *v, unsigned status, const char *text) {
        if (v->call && !v->has_responded)
                visit_refuse(TAKE_PTR(v->call), &(Refusal) { status, text });
        visit_free(v);
}

void visits_cut(Share *s) {
        LIST_FOREACH_SAFE(v, &s->visits, link)
                visit_fail(v, 502, "The share has ended, or its machine has left the relay.\n");
}

static int on_close_overdue(sd_event_source *source, usec_t now, void *userdata) {
        visit_free(userdata);
        return 0;
}

static void finish_if_done(Visit *v) {
        if (!v->translation.is_whole || call_backlog(v->call) > TAIL_SIZE_MAX)
                return;

        v->call = call_finish(v->call, NULL);
        /* A clean end would pass half a request off as whole. */
        if (!v->session || !v->has_request)
                return visit_free(v);

        call_credit(v->session, EXCHANGE(v->n_owed_to_server, 0));
        call_end_output(v->session);
        timer_arm(v->client->manager->daemon->event, &v->timer, CLOSE_TIMEOUT, on_close_overdue, v);
}

/* Framing makes the two sides' counts differ, so what is owed is held against the backlog as a whole. */
static void settle(Call *sender, size_t *n_owed, const Call *receiver) {
        size_t n = *n_owed - MIN(*n_owed, call_backlog(receiver));

        *n_owed -= n;
        call_credit(sender, n);
}

static void on_visitor_input(Call *call, void *userdata) {
        Visit *v = userdata;
        Buffer *piece = call_input(call);
        bool is_upgraded = v->translation.status == HTTP_STATUS_SWITCHING_PROTOCOLS;

        if (!v->session || (v->has_request && !is_upgraded))
                return buffer_done(piece);

        v->n_owed_to_visitor += piece->size;
        v->has_request |= call_input_ended(call);
        if (translate_request_body(&v->translation, piece, v->has_request) < 0)
                return visit_fail(v, 400, "The request's body does not have its Content-Length.\n");
        if (piece->size > 0)
                call_forward(v->session, piece);
}

static void on_visitor_sent(Call *call, size_t n, void *userdata) {
        Visit *v = userdata;

        if (v->session)
                settle(v->session, &v->n_owed_to_server, call);
        finish_if_done(v);
}

static void on_visitor_close(const Error *error, void *userdata) {
        Visit *v = userdata;

        v->call = NULL;
        visit_free(v);
}

static void respond(Visit *v) {
        Translation *t = &v->translation;
        /* Each string takes a byte at least. */
        _cleanup_free_ const char **list = new0(const char *, t->fields.size + 1);
        size_t n = 0;

        FIELDS_FOREACH(name, value, BYTES(t->fields.memory, t->fields.size)) {
                list[n++] = name;
                list[n++] = value;
        }
        call_respond(v->call, t->status, list);
        buffer_done(&t->fields);
}

static void on_server_input(Call *session, void *userdata) {
        Visit *v = userdata;
        _cleanup_buffer_ Buffer body = {};

        v->n_owed_to_server += call_input(session)->size;

        int r = translate_answer(&v->translation, call_input(session), call_input_ended(session), &body);
        if (r < 0)
                return visit_fail(v, 502,
                                  r == -EPIPE ? "The shared server hung up before it had answered.\n" :
                                                "The shared server does not answer in HTTP/1.1, or its "
                                                "headers take more than 32 KiB.\n");

        call_keep(session, translation_size(&v->translation), false);
        if (!v->call)
                return call_credit(session, EXCHANGE(v->n_owed_to_server, 0));

        if (v->translation.status > 0 && !EXCHANGE(v->has_responded, true))
                respond(v);
        if (body.size > 0)
                call_forward(v->call, &body);
        settle(session, &v->n_owed_to_server, v->call);
        finish_if_done(v);
}

static void on_server_sent(Call *session, size_t n, void *userdata) {
        Visit *v = userdata;

        if (v->call)
                settle(v->call, &v->n_owed_to_visitor, session);
}

static void on_server_close(const Error *error, void *userdata) {
        Visit *v = userdata;

        v->session = NULL;
        if (error && error->code == ERROR_LIMIT_EXCEEDED && !v->translation.is_whole)
                visit_fail(v, share_busy.status, share_busy.text);
        else if (!v->call || !v->translation.is_whole)
                visit_fail(v, 502,
                           error && error->code == ERROR_TARGET_UNREACHABLE ?
                                   "Nothing answers at the shared port. Is the server running?\n" :
                                   "The connection to the shared server was cut.\n");
}

void visit_start(Share *s, Client *client, const struct in6_addr *address, Call *call,
                 const CallHeaders *headers) {
        static const CallHandler visitor_handler = { on_visitor_input, on_visitor_sent, on_visitor_close },
                                 server_handler = { on_server_input, on_server_sent, on_server_close };
        bool has_body = call_input(call)->size > 0 || !call_input_ended(call);
        _cleanup_buffer_ Buffer head = {};
        char from[INET6_ADDRSTRLEN];
        Visit *v = new0(Visit, 1);

        *v = (Visit) { .client = client_begin_visit(client), .call = call };
        LIST_INSERT_HEAD(&s->visits, v, link);
        peer_address_format(address, from);
        if (translation_begin(&v->translation, &s->site, headers->fields, from, has_body, &head) < 0)
                return visit_fail(
                        v, 400,
                        "The request's method, path or Connection header is not one that a share takes.\n");

        call_set_handler(call, &visitor_handler, v);
        call_hold_credit(call);
        call_widen_window(call, UPLOAD_WINDOW);
        v->session = link_open_session(s->sessions, "http", &server_handler, v);
        call_forward(v->session, &head);
        s->manager->shares.n_visits++;
}
