/* A connection at its server: where it comes from, its version of HTTP, and what a stranger may send. */

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "base/socket.h"
#include "net/grpc-private.h"
#include "net/peer-address.h"

#define STRANGER_INPUT_MAX (64 * KIB)
#define STRANGER_QUEUE_MAX 256
/* A body that is too large is on its way before its refusal is. Only a little of any body may be kept. */
#define STRANGER_BODY_MAX (STREAM_WINDOW + STRANGER_INPUT_MAX)
#define STRANGER_HELD_MAX (256 * KIB)
/* More than twice what two sockets can hold. */
#define LIFTED_WINDOW (256 * MIB)

/* "P" may be the start of either version. */
bool server_settle_version(Connection *c, Bytes input) {
        Bytes magic = bytes_from_string(NGHTTP2_CLIENT_MAGIC);
        const uint8_t *agreed;
        unsigned size;

        SSL_get0_alpn_selected(c->ssl, &agreed, &size);
        if (size == 0 && input.size == 0)
                return false;

        Bytes rest = bytes_skip(magic, c->n_magic_bytes);
        bool is_http2 = size > 0 ? size == NGHTTP2_PROTO_VERSION_ID_LEN :
                                   memcmp(input.data, rest.data, MIN(input.size, rest.size)) == 0;

        if (size == 0 && is_http2 && input.size < rest.size) {
                c->n_magic_bytes += input.size;
                return false;
        }

        c->gateway = is_http2 ? NULL : gateway_new(c);
        if (c->n_magic_bytes > 0)
                connection_deliver(c, bytes_head(magic, c->n_magic_bytes));
        return c->knows_version = true;
}

static bool has_unsent(const Connection *c) {
        return c->unsent.size > 0 || c->wire.ciphertext.size > 0;
}

static void set_reset_on_close(Connection *c, bool is_on) {
        if (EXCHANGE(c->resets_on_close, is_on) != is_on)
                socket_set_reset_on_close(c->wire.watch.fd, is_on);
}

static void check_gateway(Connection *c) {
        GatewayState state = gateway_state(c->gateway);

        /* Many clients do not miss TLS's goodbye. */
        if (gateway_answers_by_closing(c->gateway) && !c->is_discarding)
                set_reset_on_close(c, true);
        /* Without TLS's goodbye, so that no client takes what it has for the whole answer. */
        if (state == GATEWAY_CUT)
                return connection_break(c, "its request was cut");
        if (state == GATEWAY_OPEN || has_unsent(c) || c->is_discarding)
                return;

        connection_say_goodbye(c);
        if (has_unsent(c))
                return;

        set_reset_on_close(c, false);
        if (state == GATEWAY_ANSWERED)
                return connection_break(c, "it has had its answer");

        (void) shutdown(c->wire.watch.fd, SHUT_WR);
        c->is_discarding = true;
        watch_wake(&c->wire.watch);
}

void call_allow_body(Call *call, size_t size) {
        call->connection->n_bodies += size / STRANGER_BODY_MAX + 1;
}

void call_lift_window(Call *call) {
        Connection *c = call->connection;

        if (c->gateway || c->n_calls > 1 || EXCHANGE(c->windowless, call))
                return;

        (void) nghttp2_session_set_local_window_size(c->session, 0, 0, LIFTED_WINDOW);
        call_widen_window(call, LIFTED_WINDOW);
}

bool server_wants_input(const Connection *c) {
        const Call *call = c->windowless;

        if (c->gateway)
                return c->is_discarding || gateway_wants_input(c->gateway);
        return !call || !call->handler || call->input_ended || call->n_uncredited < STREAM_WINDOW;
}

static bool sends_too_much(const Connection *c) {
        size_t n_held = 0;
        const Call *call;

        TAILQ_FOREACH(call, &c->calls, link)
                n_held += call->tally ? 0 : call->input.size;

        return n_held > STRANGER_HELD_MAX ||
               BIO_number_read(SSL_get_rbio(c->ssl)) >
                       STRANGER_INPUT_MAX + c->n_bodies * STRANGER_BODY_MAX ||
               nghttp2_session_get_outbound_queue_size(c->session) > STRANGER_QUEUE_MAX;
}

void server_check_client(Connection *c) {
        if (c->gateway)
                check_gateway(c);

        /* A paused connection does not read, so it would never learn of this. */
        if (c->is_paused && c->wire.watch.has_failed)
                connection_break(c, "it has hung up");
        else if (!c->tally && sends_too_much(c))
                connection_break(c, "it sends too much without a key");
        else if (c->tally && !connection_recount(c))
                connection_break(c, "its account holds too much memory");
}

Connection *connection_accept(sd_event *event, int fd, SSL_CTX *context, const ConnectionHandler *handler,
                              void *userdata) {
        SSL *ssl = must(SSL_new(context));

        SSL_set_accept_state(ssl);
        Connection *c = connection_new(event, ssl, &GRPC_SETTINGS, handler, userdata);

        peer_origin(fd, c->origin);
        /* Handshakes for clients that have tired of waiting would keep a busy relay's queue long for good.
         */
        if (poll(&(struct pollfd) { fd, POLLRDHUP }, 1, 0) > 0)
                connection_break(c, "it has hung up");
        connection_attach_socket(c, fd);
        return c;
}

bool connection_is_flushed(const Connection *c) {
        int n_unacknowledged = 0;
        const Call *call;

        if (!c->is_secure)
                return true;

        TAILQ_FOREACH(call, &c->calls, link)
                if (call->output.size > 0)
                        return false;

        (void) ioctl(c->wire.watch.fd, SIOCOUTQ, &n_unacknowledged);
        return !has_unsent(c) && (c->gateway || !nghttp2_session_want_write(c->session)) &&
               n_unacknowledged == 0;
}

const char *connection_origin(const Connection *c) {
        return c->origin;
}

const char *connection_server_name(const Connection *c) {
        return SSL_get_servername(c->ssl, TLSEXT_NAMETYPE_host_name);
}
