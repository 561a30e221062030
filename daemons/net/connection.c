/* Moves bytes between the socket, TLS and nghttp2. call.c does the rest. */

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/socket.h>

#include "net/grpc-private.h"

#define CONNECTION_WINDOW (16 * MIB)
#define TLS_RECORD_SIZE (16 * KIB)
#define WRITE_BATCH_SIZE (64 * KIB)
/* Records to read before other connections get their turn. */
#define READ_BATCH 16

static void fail(Connection *c, const Error *error) {
        if (!c->failure)
                *(c->failure = new0(Error, 1)) = *error;
}

static void fail_for(Connection *c, const char *reason) {
        Error error;

        c->is_broken = true;
        (void) error_set(&error, ERROR_STREAM_ERROR, "The connection %s failed: %s.",
                         c->is_server ? "to the client" : "to the relay", reason);
        fail(c, &error);
}

static void fail_verification(Connection *c, long result) {
        Error error;

        c->is_broken = true;
        (void) error_set(
                &error, ERROR_PEER_UNTRUSTED, "The certificate of %s is not trusted: %s.", c->address->host,
                c->address->is_pinned ?
                        "its key is not the one in the token, so this is another relay or an impostor" :
                        X509_verify_cert_error_string(result));
        fail(c, &error);
}

/* Returns true if @result only means "not now". */
static bool tls_would_block(Connection *c, int result) {
        int saved = errno, kind = SSL_get_error(c->ssl, result);

        if (kind == SSL_ERROR_WANT_WRITE)
                c->wants_write = true;
        if (kind == SSL_ERROR_WANT_WRITE || kind == SSL_ERROR_WANT_READ)
                return true;

        if (!c->is_server && SSL_get_verify_result(c->ssl) != X509_V_OK)
                fail_verification(c, SSL_get_verify_result(c->ssl));
        else
                fail_for(c, kind == SSL_ERROR_SYSCALL && saved != 0 ? strerror(saved) : tls_reason());
        return false;
}

static void receive(Connection *c) {
        uint8_t record[TLS_RECORD_SIZE];

        c->has_unread = false;
        for (int i = 0; i < READ_BATCH; i++) {
                ERR_clear_error();
                int n = SSL_read(c->ssl, record, sizeof(record));
                if (n <= 0) {
                        (void) tls_would_block(c, n);
                        return;
                }

                ssize_t r = nghttp2_session_mem_recv(c->session, record, n);
                if (r < 0)
                        return fail_for(c, nghttp2_strerror((int) r));
                if (nghttp2_session_get_outbound_queue_size(c->session) > (size_t) 4 * STREAMS_MAX)
                        return fail_for(c, "it sends requests but reads no answers");

                /* If the socket has more, epoll says so. */
                if (!SSL_has_pending(c->ssl))
                        return;
        }
        c->has_unread = true;
}

static void transmit(Connection *c) {
        while (!c->is_broken) {
                const uint8_t *frame;
                ssize_t n = 0;

                while (c->unsent.size < WRITE_BATCH_SIZE &&
                       (n = nghttp2_session_mem_send(c->session, &frame)) > 0)
                        buffer_append(&c->unsent, BYTES(frame, (size_t) n));
                if (n < 0)
                        return fail_for(c, nghttp2_strerror((int) n));
                if (c->unsent.size == 0)
                        return;

                ERR_clear_error();
                int written = SSL_write(c->ssl, buffer_bytes(&c->unsent).data, (int) c->unsent.size);
                if (written <= 0) {
                        (void) tls_would_block(c, written);
                        return;
                }
                buffer_consume(&c->unsent, written);
        }
}

static void dispatch(Connection *c) {
        Call *call;

        while ((call = TAILQ_FIRST(&c->ready)))
                call_dispatch(call);
}

static void destroy(Connection *c) {
        Call *call;

        c->is_dispatching = true;
        if (c->io)
                transmit(c);

        while ((call = TAILQ_FIRST(&c->calls)))
                call_abort(call, c->failure);
        if (c->handler)
                c->handler->on_close(c->failure, c->userdata);

        sd_event_source_disable_unref(c->io);
        sd_event_source_disable_unref(c->wake);
        dialer_free(c->dialer);
        nghttp2_session_del(c->session);
        SSL_free(c->ssl);
        safe_close(c->fd);
        buffer_done(&c->unsent);
        free(c->address);
        free(c->failure);
        free(c);
}

static int process(Connection *c, bool is_readable) {
        c->is_dispatching = true;
        c->wants_write = false;
        if (is_readable && !c->failure)
                receive(c);

        /* Sending makes calls ready, and their handlers send. */
        do {
                dispatch(c);
                if (c->io)
                        transmit(c);
        } while (!TAILQ_EMPTY(&c->ready));
        c->is_dispatching = false;

        if (!nghttp2_session_want_read(c->session) && !nghttp2_session_want_write(c->session))
                fail_for(c, "it was shut down");
        if (c->failure) {
                destroy(c);
                return 0;
        }

        if (c->io)
                (void) sd_event_source_set_io_events(c->io, EPOLLIN | (c->wants_write ? EPOLLOUT : 0));
        if (c->has_unread)
                connection_wake(c);
        return 0;
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        return process(userdata, true);
}

static int on_wake(sd_event_source *source, void *userdata) {
        Connection *c = userdata;

        return process(c, c->has_unread);
}

void connection_wake(Connection *c) {
        if (!c->is_dispatching)
                defer_arm(c->event, &c->wake, SD_EVENT_PRIORITY_NORMAL, on_wake, c);
}

static void attach_socket(Connection *c, int fd) {
        c->fd = fd;
        (void) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        must_succeed(SSL_set_fd(c->ssl, fd));

        int r = sd_event_add_io(c->event, &c->io, fd, EPOLLIN, on_io, c);
        if (r < 0)
                fail_for(c, strerror(-r));
        connection_wake(c);
}

static void start_session(Connection *c) {
        const nghttp2_settings_entry settings[] = {
                { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX },
                { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW },
                { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
        };
        nghttp2_option *options;

        must_succeed(nghttp2_option_new(&options) == 0);
        nghttp2_option_set_no_auto_window_update(options, true);
        nghttp2_option_set_no_closed_streams(options, true);
        nghttp2_option_set_max_deflate_dynamic_table_size(options, 0);

        int r = (c->is_server ? nghttp2_session_server_new2 :
                                nghttp2_session_client_new2)(&c->session, call_callbacks(), c, options);
        nghttp2_option_del(options);
        must_succeed(r == 0);

        /* A server must not mention push. */
        must_succeed(nghttp2_submit_settings(c->session, 0, settings, ELEMENTSOF(settings) - c->is_server) ==
                     0);
        must_succeed(nghttp2_session_set_local_window_size(c->session, 0, 0, CONNECTION_WINDOW) == 0);
}

static Connection *connection_new(sd_event *event, bool is_server, const ConnectionHandler *handler,
                                  void *userdata) {
        Connection *c = new0(Connection, 1);

        *c = (Connection){
                .event = event,
                .handler = handler,
                .userdata = userdata,
                .is_server = is_server,
                .fd = -1,
                .last_heard = steady_now(),
        };
        TAILQ_INIT(&c->calls);
        TAILQ_INIT(&c->ready);
        start_session(c);
        return c;
}

Connection *connection_accept(sd_event *event, int fd, SSL_CTX *context, const ConnectionHandler *handler,
                              void *userdata) {
        Connection *c = connection_new(event, true, handler, userdata);

        c->ssl = must(SSL_new(context));
        SSL_set_accept_state(c->ssl);
        attach_socket(c, fd);
        return c;
}

static void on_dialled(int fd, const Error *error, void *userdata) {
        Connection *c = userdata;

        c->dialer = dialer_free(c->dialer);
        if (fd >= 0)
                return attach_socket(c, fd);

        fail(c, error);
        destroy(c);
}

Connection *connection_dial(sd_event *event, const RelayAddress *address, const ConnectionHandler *handler,
                            void *userdata) {
        Connection *c = connection_new(event, false, handler, userdata);

        *(c->address = new0(RelayAddress, 1)) = *address;
        c->ssl = tls_client_new(c->address);
        c->dialer = dialer_new(event, address->host, address->port, on_dialled, c);
        return c;
}

Connection *connection_close(Connection *c, const Error *error) {
        if (!c)
                return NULL;

        c->handler = NULL;
        fail(c, error ?: &(Error){ ERROR_STREAM_ERROR, "The connection was closed." });
        if (!c->is_dispatching)
                destroy(c);
        return NULL;
}

usec_t connection_last_heard(const Connection *c) {
        return c->last_heard;
}
