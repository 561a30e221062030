/* Moves bytes between the wire, TLS and nghttp2. call.c does the rest. */

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include "net/grpc-private.h"

#define CONNECTION_WINDOW (16 * MIB)
#define TLS_RECORD_SIZE (16 * KIB)
/* How many records to read, how much to send, and how long to work, before others get their turn. */
#define READ_BATCH 16
#define SEND_SLICE (256 * KIB)
#define TIME_SLICE USEC_PER_MSEC
#define LINGER_TIMEOUT USEC_PER_SEC
/* A hub resets a stream for each node that leaves, and all of them may leave at once. */
#define RESET_BURST (4 * STREAMS_MAX)

static _Thread_local Buffer spare_unsent;

void connection_fail(Connection *c, const Error *error) {
        if (!c->failure)
                *(c->failure = new0(Error, 1)) = *error;
        connection_wake(c);
}

void connection_break(Connection *c, const char *reason) {
        Error error;

        c->is_broken = true;
        (void) error_set(&error, ERROR_STREAM_ERROR, "The connection to the %s failed: %s.",
                         c->link      ? "other machine" :
                         c->is_server ? "client" :
                                        "relay",
                         reason);
        connection_fail(c, &error);
}

static void fail_tls(Connection *c) {
        unsigned long reason = ERR_GET_REASON(ERR_peek_error());
        Error error;

        if (c->wire.carrier_error)
                connection_fail(c, c->wire.carrier_error);
        else if (c->link && reason == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL)
                connection_fail(c, &link_version_refused);
        else if (c->address && tls_check_verification(c->ssl, c->address, &error) < 0)
                connection_fail(c, &error);

        connection_break(c, c->wire.errnum ? strerror(c->wire.errnum) : tls_reason());
        /* An alert may tell the peer why. */
        (void) wire_flush(&c->wire);
}

/* Or someone else's error would be blamed on this connection. Looking is much cheaper than clearing. */
static void forget_tls_errors(void) {
        if (ERR_peek_error() != 0)
                ERR_clear_error();
}

static void shake_hands(Connection *c) {
        forget_tls_errors();
        int r = SSL_do_handshake(c->ssl);

        if (r <= 0 && SSL_get_error(c->ssl, r) != SSL_ERROR_WANT_READ)
                fail_tls(c);
        if (r <= 0)
                return;

        tls_forget_key_shares(c->ssl);
        c->is_secure = true;
        c->wire.reads_far_ahead |= c->link || !c->is_server;
        if (c->link)
                link_secured(c->link);
}

void connection_deliver(Connection *c, Bytes input) {
        if (c->gateway)
                return gateway_receive(c->gateway, input);

        c->n_record_header_bytes = 0;
        ssize_t r = nghttp2_session_mem_recv(c->session, input.data, input.size);
        if (r < 0)
                connection_break(c, r == NGHTTP2_ERR_CALLBACK_FAILURE ?
                                            "it sends too many headers or priorities" :
                                            nghttp2_strerror((int) r));
        else if (nghttp2_session_get_outbound_queue_size(c->session) > (size_t) 4 * STREAMS_MAX)
                connection_break(c, "it sends requests but reads no answers");
}

/* Closing a socket with unread input resets it, and the client would lose an answer that came early. */
static void discard(Connection *c) {
        uint8_t unused[4 * TLS_RECORD_SIZE];
        ssize_t n = recv(c->wire.watch.fd, unused, sizeof(unused), MSG_TRUNC | MSG_DONTWAIT);

        if (n == 0 || (n < 0 && errno != EAGAIN))
                connection_break(c, "it has had its answer");
        buffer_done(&c->wire.received);
        c->wire.watch.has_input = n > 0;
}

static bool can_receive(Connection *c) {
        c->is_paused = !server_wants_input(c);
        return !c->failure && !c->is_paused && wire_has_input(&c->wire);
}

/* Reads one record. */
static void receive(Connection *c) {
        uint8_t record[TLS_RECORD_SIZE];

        if (c->is_discarding)
                return discard(c);
        if (!c->is_secure)
                return shake_hands(c);

        forget_tls_errors();
        int n = SSL_read(c->ssl, record, sizeof(record));

        if (n <= 0 && SSL_get_error(c->ssl, n) != SSL_ERROR_WANT_READ)
                fail_tls(c);
        if (n > 0 && (c->knows_version || server_settle_version(c, BYTES(record, n))))
                connection_deliver(c, BYTES(record, n));
        if (EXCHANGE(c->has_heard, false))
                c->last_heard = steady_now();
}

/* Whether all that is ready is bulk data for one call, and there is more to read. */
static bool is_amid_bulk(Connection *c) {
        const Call *call = TAILQ_FIRST(&c->ready);

        return call && !TAILQ_NEXT(call, ready_link) && !call->is_new && !call->input_ended &&
               call->input.size >= TLS_RECORD_SIZE / 2 && c->wire.reads_far_ahead && can_receive(c);
}

/* Bulk data reaches its handler in one piece, which can be passed on without a copy. Returns the number of
 * records. */
static unsigned receive_run(Connection *c) {
        unsigned n_records = 1;

        receive(c);
        if (!is_amid_bulk(c))
                return n_records;

        Buffer *input = &TAILQ_FIRST(&c->ready)->input;
        bool needs_room = input->capacity < READ_BATCH * TLS_RECORD_SIZE;

        if (needs_room)
                (void) buffer_reserve(input, READ_BATCH * TLS_RECORD_SIZE);
        do
                receive(c);
        while (++n_records < READ_BATCH && is_amid_bulk(c));

        /* Room is charged, whether or not it is used. */
        if (needs_room && input->size < input->capacity / 4) {
                _cleanup_buffer_ Buffer roomy = EXCHANGE(*input, (Buffer) {});

                buffer_append(input, buffer_bytes(&roomy));
        }
        return n_records;
}

static void gather(Connection *c) {
        const uint8_t *frame;
        ssize_t n = 0;

        buffer_borrow(&c->unsent, &spare_unsent);
        if (c->gateway)
                return gateway_send(c->gateway);

        while (c->unsent.size < WRITE_BATCH_SIZE && (n = nghttp2_session_mem_send(c->session, &frame)) > 0)
                buffer_append(&c->unsent, BYTES(frame, (size_t) n));
        if (n < 0)
                connection_break(c, nghttp2_strerror((int) n));
}

/* Returns false if there is nothing. */
static bool encrypt(Connection *c) {
        gather(c);

        size_t size = c->unsent.size;

        if (size > 0 && !c->is_broken && SSL_write(c->ssl, buffer_bytes(&c->unsent).data, (int) size) <= 0)
                fail_tls(c);
        buffer_return(&c->unsent, &spare_unsent);
        c->n_bytes_sent += size;
        return size > 0;
}

static void transmit(Connection *c) {
        if (!wire_is_attached(&c->wire))
                return;
        if (!c->is_server && !c->failure && SSL_in_before(c->ssl))
                shake_hands(c);

        while (!c->is_broken) {
                int r = wire_flush(&c->wire);

                /* What has arrived is still read, since it may say why the peer has hung up. */
                if (r < 0)
                        c->wire.watch.has_input = c->wire.watch.has_hung_up = true;
                if (r < 0 && c->gateway)
                        connection_break(c, strerror(-r));
                if (r <= 0 || !c->is_secure || c->has_said_goodbye ||
                    !(c->knows_version || server_settle_version(c, (Bytes) {})) || !encrypt(c))
                        return;
        }
}

void connection_say_goodbye(Connection *c) {
        if (!EXCHANGE(c->has_said_goodbye, true))
                (void) SSL_shutdown(c->ssl);
        (void) wire_flush(&c->wire);
}

static void destroy(Connection *c) {
        Call *call;

        c->is_dispatching = true;
        connection_leave_overflow(c);
        connection_close_overflows(c);
        transmit(c);
        if (c->gateway)
                gateway_cut(c->gateway);

        while ((call = TAILQ_FIRST(&c->calls)))
                call_abort(call,
                           c->link && session_is_whole(call) && call->input.size == 0 ? NULL : c->failure);
        if (c->handler)
                c->handler->on_close(c->failure, c->userdata);

        dialer_free(c->dialer);
        gateway_free(c->gateway);
        nghttp2_session_del(c->session);
        http2_memory_done(&c->session_memory);
        SSL_free(c->ssl);
        wire_done(&c->wire);
        link_free(c->link);
        connection_discharge(c);
        buffer_done(&c->unsent);
        free(c->address);
        free(c->failure);
        free(c);
}

/* Returns false if it has to leave work for later. */
static bool work(Connection *c) {
        uint64_t n_sent_max = c->n_bytes_sent + SEND_SLICE;
        usec_t end = clock_now(CLOCK_MONOTONIC) + TIME_SLICE;

        for (unsigned n_records = 0;;) {
                /* Nothing is read while a call is ready, so a peer cannot pile up work. */
                if (!TAILQ_EMPTY(&c->ready))
                        call_dispatch(TAILQ_FIRST(&c->ready));
                else if (can_receive(c))
                        n_records += receive_run(c);
                else {
                        /* Sending makes calls ready, and their handlers send. */
                        transmit(c);
                        if (TAILQ_EMPTY(&c->ready) && !can_receive(c))
                                return true;
                }

                if (!c->failure && (n_records >= READ_BATCH || c->n_bytes_sent >= n_sent_max ||
                                    clock_now(CLOCK_MONOTONIC) > end)) {
                        transmit(c);
                        return false;
                }
        }
}

static void check_health(Connection *c) {
        bool is_over = !nghttp2_session_want_read(c->session) && !nghttp2_session_want_write(c->session);

        if (c->has_sent_goaway)
                connection_break(c, "it breaks the rules of HTTP/2");
        else if (c->link)
                link_check(c->link, is_over);
        else if (is_over)
                connection_break(c, "it was shut down");
        else if (c->first && c->n_calls == 0)
                connection_break(c, "it is no longer needed");
        else if (c->is_server)
                server_check_client(c);
}

static void on_turn(void *userdata) {
        Connection *c = userdata;

        c->is_dispatching = true;
        bool is_done = work(c);
        if (!c->failure)
                check_health(c);
        /* What has arrived is delivered, such as the status that says why the peer has hung up. */
        if (c->failure && !is_done)
                (void) work(c);
        c->is_dispatching = false;

        if (c->failure)
                destroy(c);
        else if (!is_done)
                connection_wake(c);
}

void connection_wake(Connection *c) {
        if (!c->is_dispatching)
                watch_wake(&c->wire.watch);
}

void connection_attach_socket(Connection *c, int fd) {
        c->last_heard = steady_now();

        int r = wire_attach_socket(&c->wire, fd);
        if (r < 0)
                connection_break(c, strerror(-r));
}

static void start_session(Connection *c, const ConnectionSettings *s) {
        const nghttp2_settings_entry settings[] = {
                { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, s->n_streams_max },
                { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, s->stream_window },
                { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
        };
        nghttp2_mem allocator = http2_memory_init(&c->session_memory);
        nghttp2_option *options;

        must_succeed(nghttp2_option_new(&options) == 0);
        nghttp2_option_set_no_auto_window_update(options, true);
        nghttp2_option_set_no_closed_streams(options, true);
        nghttp2_option_set_max_deflate_dynamic_table_size(options, 0);
        nghttp2_option_set_stream_reset_rate_limit(options, (uint64_t) RESET_BURST, s->resets_per_second);

        int r = (c->is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
                &c->session, call_callbacks(), c, options, &allocator);
        http2_memory_close(&c->session_memory);
        nghttp2_option_del(options);
        must_succeed(r == 0);

        /* A server must not mention push. */
        must_succeed(nghttp2_submit_settings(c->session, 0, settings, ELEMENTSOF(settings) - c->is_server) ==
                     0);
        must_succeed(nghttp2_session_set_local_window_size(c->session, 0, 0, CONNECTION_WINDOW) == 0);
}

Connection *connection_new(sd_event *event, SSL *ssl, const ConnectionSettings *settings,
                           const ConnectionHandler *handler, void *userdata) {
        Connection *c = new0(Connection, 1);

        *c = (Connection) {
                .event = event,
                .handler = handler,
                .userdata = userdata,
                .is_server = SSL_is_server(ssl),
                .ssl = ssl,
                .knows_version = !SSL_is_server(ssl),
                .last_heard = steady_now(),
        };
        TAILQ_INIT(&c->calls);
        TAILQ_INIT(&c->ready);
        TAILQ_INIT(&c->overflows);
        wire_init(&c->wire, event, ssl, on_turn, c);
        start_session(c, settings);
        return c;
}

static void on_dialled(int fd, const Error *error, void *userdata) {
        Connection *c = userdata;

        c->dialer = dialer_free(c->dialer);
        if (fd >= 0)
                return connection_attach_socket(c, fd);

        connection_fail(c, error);
        destroy(c);
}

Connection *connection_dial(sd_event *event, const RelayAddress *address, const ConnectionHandler *handler,
                            void *userdata) {
        RelayAddress *copy = new0(RelayAddress, 1);

        *copy = *address;
        Connection *c = connection_new(event, tls_client_new(copy), &GRPC_SETTINGS, handler, userdata);

        c->address = copy;
        watch_set_urgent(&c->wire.watch, true);
        c->dialer = dialer_new(event, address->host, address->port, on_dialled, c);
        return c;
}

static bool has_last_words(const Connection *c) {
        const Call *call;

        TAILQ_FOREACH(call, &c->calls, link)
                if (call->output_ended && !call->is_closed)
                        return true;
        return false;
}

/* A proxy drops what it has not passed on when its client hangs up, such as a node's word that it is
 * leaving. So a process that exits waits for the relay's answer to the calls that it has ended. No handler
 * runs. */
static void linger(Connection *c, usec_t deadline) {
        while (c->wire.watch.fd >= 0 && !c->failure && has_last_words(c) && steady_now() < deadline) {
                transmit(c);
                if (!can_receive(c))
                        (void) poll(
                                &(struct pollfd) { c->wire.watch.fd,
                                                   POLLIN | (c->wire.ciphertext.size > 0 ? POLLOUT : 0) },
                                1, (int) (usec_until(deadline, steady_now()) / USEC_PER_MSEC) + 1);
                c->wire.watch.has_input = true;
                receive(c);
        }
}

Connection *connection_close(Connection *c, const Error *error) {
        if (!c)
                return NULL;

        if (!c->is_server && !error && sd_event_get_state(c->event) == SD_EVENT_FINISHED) {
                usec_t deadline = steady_now() + LINGER_TIMEOUT;
                Connection *overflow;

                TAILQ_FOREACH(overflow, &c->overflows, overflow_link)
                        linger(overflow, deadline);
                linger(c, deadline);
        }

        c->handler = NULL;
        connection_fail(c, error ?: &(Error) { ERROR_STREAM_ERROR, "The connection was closed." });
        if (!c->is_dispatching)
                destroy(c);
        return NULL;
}

usec_t connection_last_heard(const Connection *c) {
        return c->dialer ? steady_now() : c->last_heard;
}

X509 *connection_peer_certificate(const Connection *c) {
        return SSL_get0_peer_certificate(c->ssl);
}
