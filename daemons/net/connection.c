/* Moves bytes between the socket, TLS and nghttp2. call.c does the rest. */

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "net/grpc-private.h"

#define CONNECTION_WINDOW (16 * MIB)
#define TLS_RECORD_SIZE (16 * KIB)
#define WRITE_BATCH_SIZE (64 * KIB)
/* How many records to read, how much to send, and how long to work, before other connections get their turn.
 */
#define READ_BATCH 16
#define SEND_SLICE (512 * KIB)
#define TIME_SLICE (2 * USEC_PER_MSEC)
/* What waits in the kernel delays a heartbeat on a slow link, and is charged to nobody. */
#define SOCKET_BACKLOG (128 * KIB)
#define LINGER_TIMEOUT USEC_PER_SEC
#define STRANGER_INPUT_MAX (64 * KIB)
#define STRANGER_QUEUE_MAX 256
/* A body that is too large is on its way before its refusal is. Only a little of any body may be kept. */
#define STRANGER_BODY_MAX (STREAM_WINDOW + STRANGER_INPUT_MAX)
#define STRANGER_HELD_MAX (256 * KIB)
/* A hub resets a stream for each node that leaves, and all of them may leave at once. */
#define RESET_BURST (4 * STREAMS_MAX)
#define RESETS_PER_SECOND 1000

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
                &error, ERROR_PEER_UNTRUSTED, "The certificate of %s is not trusted: %s.%s",
                c->address->host,
                c->address->is_pinned ?
                        "its key is not the one in the token, so this is another relay or an impostor" :
                        X509_verify_cert_error_string(result),
                c->address->is_pinned ? "" :
                                        " For a private CA, set SSL_CERT_FILE when joining, or "
                                        "CertificateAuthorities= in network.conf.");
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

static bool is_stranger(const Connection *c) {
        return c->is_server && !c->tally;
}

static void deliver(Connection *c, Bytes input) {
        if (c->gateway)
                return gateway_receive(c->gateway, input);

        c->n_record_header_bytes = 0;
        ssize_t r = nghttp2_session_mem_recv(c->session, input.data, input.size);
        if (r < 0)
                fail_for(c, r == NGHTTP2_ERR_CALLBACK_FAILURE ? "it sends too many headers or priorities" :
                                                                nghttp2_strerror((int) r));
        else if (nghttp2_session_get_outbound_queue_size(c->session) > (size_t) 4 * STREAMS_MAX)
                fail_for(c, "it sends requests but reads no answers");
}

/* A server says nothing until it knows the client's version of HTTP: from ALPN, else from its first bytes.
 * "P" may be the start of either. */
static bool settle_version(Connection *c, Bytes input) {
        Bytes magic = bytes_from_string(NGHTTP2_CLIENT_MAGIC);
        const uint8_t *agreed;
        unsigned size;

        if (!c->is_server || c->knows_version)
                return true;

        SSL_get0_alpn_selected(c->ssl, &agreed, &size);
        if (!SSL_is_init_finished(c->ssl) || (size == 0 && input.size == 0))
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
                deliver(c, bytes_head(magic, c->n_magic_bytes));
        return c->knows_version = true;
}

/* Closing a socket with unread input resets it, and the client would lose an answer that came early. */
static bool discard(Connection *c) {
        uint8_t unused[WRITE_BATCH_SIZE];
        ssize_t n = recv(c->fd, unused, sizeof(unused), MSG_TRUNC | MSG_DONTWAIT);

        if (n == 0 || (n < 0 && errno != EAGAIN))
                fail_for(c, "it has had its answer");
        return n > 0;
}

/* Reads one record. Returns whether OpenSSL may hold another; if the socket does, epoll says so. */
static bool receive(Connection *c) {
        uint8_t record[TLS_RECORD_SIZE];

        if (c->is_discarding)
                return discard(c);
        if ((c->is_paused = c->gateway && !gateway_wants_input(c->gateway)))
                return false;

        ERR_clear_error();
        int n = SSL_read(c->ssl, record, sizeof(record));
        if (n <= 0) {
                (void) tls_would_block(c, n);
                return false;
        }

        if (settle_version(c, BYTES(record, n)))
                deliver(c, BYTES(record, n));
        return SSL_has_pending(c->ssl);
}

static void set_cork(Connection *c, bool is_on) {
        if (EXCHANGE(c->is_corked, is_on) != is_on)
                (void) setsockopt(c->fd, IPPROTO_TCP, TCP_CORK, &(int){ is_on }, sizeof(int));
}

static void transmit(Connection *c) {
        while (c->io && !c->is_broken && settle_version(c, (Bytes){})) {
                const uint8_t *frame;
                ssize_t n = 0;

                if (c->gateway && c->unsent.size < TLS_RECORD_SIZE)
                        gateway_send(c->gateway);
                while (!c->gateway && c->unsent.size < WRITE_BATCH_SIZE &&
                       (n = nghttp2_session_mem_send(c->session, &frame)) > 0)
                        buffer_append(&c->unsent, BYTES(frame, (size_t) n));
                if (n < 0)
                        return fail_for(c, nghttp2_strerror((int) n));
                if (c->unsent.size == 0)
                        return;

                /* OpenSSL writes each record by itself, and each would wake the peer. */
                if (c->unsent.size > 2 * TLS_RECORD_SIZE && c->is_dispatching)
                        set_cork(c, true);

                ERR_clear_error();
                int written = SSL_write(c->ssl, buffer_bytes(&c->unsent).data, (int) c->unsent.size);
                if (written <= 0) {
                        (void) tls_would_block(c, written);
                        return;
                }
                buffer_consume(&c->unsent, written);
                c->n_bytes_sent += written;
        }
}

static void destroy(Connection *c) {
        Call *call;

        c->is_dispatching = true;
        connection_leave_overflow(c);
        connection_close_overflows(c);
        transmit(c);
        set_cork(c, false);
        if (c->gateway)
                gateway_cut(c->gateway);

        while ((call = TAILQ_FIRST(&c->calls)))
                call_abort(call, c->failure);
        if (c->handler)
                c->handler->on_close(c->failure, c->userdata);

        connection_discharge(c);
        sd_event_source_disable_unref(c->resume);
        sd_event_source_disable_unref(c->io);
        sd_event_source_disable_unref(c->wake);
        dialer_free(c->dialer);
        gateway_free(c->gateway);
        nghttp2_session_del(c->session);
        SSL_free(c->ssl);
        safe_close(c->fd);
        buffer_done(&c->unsent);
        free(c->address);
        free(c->failure);
        free(c);
}

/* Returns false if it has to leave work for later. */
static bool work(Connection *c, bool is_readable, usec_t end) {
        uint64_t n_sent_max = c->n_bytes_sent + SEND_SLICE;

        for (unsigned n_records = 0;;) {
                /* Nothing is read while a call is ready, so a peer cannot pile up work. */
                if (!TAILQ_EMPTY(&c->ready))
                        call_dispatch(TAILQ_FIRST(&c->ready));
                else if (is_readable && !c->failure) {
                        is_readable = receive(c);
                        n_records++;
                        if (!is_readable)
                                continue;
                } else {
                        bool was_handshaking = !SSL_is_init_finished(c->ssl);

                        /* Sending makes calls ready, and their handlers send. If it ends the handshake, it
                         * may have read ahead, and epoll would never tell of that. */
                        transmit(c);
                        is_readable = (was_handshaking && SSL_is_init_finished(c->ssl)) ||
                                      (c->is_paused && gateway_wants_input(c->gateway) && !c->failure);
                        if (TAILQ_EMPTY(&c->ready) && !is_readable)
                                return true;
                }

                if (!c->failure && ((is_readable && n_records >= READ_BATCH) ||
                                    c->n_bytes_sent >= n_sent_max || clock_now(CLOCK_MONOTONIC) > end)) {
                        transmit(c);
                        return false;
                }
        }
}

static void check_gateway(Connection *c) {
        GatewayState state = gateway_state(c->gateway);

        /* Without TLS's goodbye, so that no client takes what it has for the whole answer. */
        if (state == GATEWAY_CUT)
                return fail_for(c, "its request was cut");
        if (state == GATEWAY_OPEN || c->unsent.size > 0 || c->is_discarding)
                return;

        (void) SSL_shutdown(c->ssl);
        if (state == GATEWAY_ANSWERED)
                return fail_for(c, "it has had its answer");

        (void) shutdown(c->fd, SHUT_WR);
        c->is_discarding = true;
        c->is_paused = false;
}

void call_allow_body(Call *call, size_t size) {
        call->connection->n_bodies += size / STRANGER_BODY_MAX + 1;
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

static void check_health(Connection *c, usec_t started) {
        if (c->gateway)
                check_gateway(c);

        if (c->has_sent_goaway)
                fail_for(c, "it breaks the rules of HTTP/2");
        else if (!nghttp2_session_want_read(c->session) && !nghttp2_session_want_write(c->session))
                fail_for(c, "it was shut down");
        else if (c->first && c->n_calls == 0)
                fail_for(c, "it is no longer needed");
        else if (is_stranger(c) && sends_too_much(c))
                fail_for(c, "it sends too much without a key");
        else if (c->tally && !connection_recount(c, started))
                fail_for(c, "its account holds too much memory");
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Connection *c = userdata;

        /* A paused connection does not read, so it would never learn of this. */
        if (c->is_paused && (events & (EPOLLHUP | EPOLLERR)))
                fail_for(c, "it has hung up");

        if (connection_must_wait(c))
                connection_wait(c);
        else
                connection_process(c, true);
        return 0;
}

static int on_resume(sd_event_source *source, usec_t now, void *userdata) {
        Connection *c = userdata;

        if (!c->is_waiting)
                connection_process(c, c->io != NULL);
        return 0;
}

static int on_wake(sd_event_source *source, void *userdata) {
        Connection *c = userdata;

        if (!c->is_waiting)
                connection_process(c, false);
        return 0;
}

void connection_process(Connection *c, bool is_readable) {
        usec_t started = clock_now(CLOCK_MONOTONIC);

        c->is_dispatching = true;
        c->wants_write = false;
        bool is_done = work(c, is_readable, started + TIME_SLICE);
        set_cork(c, false);
        if (!c->failure)
                check_health(c, started);
        /* What has arrived is delivered, such as the status that says why the peer has hung up. */
        if (c->failure && !is_done)
                (void) work(c, false, USEC_INFINITY);
        c->is_dispatching = false;

        if (c->failure)
                return destroy(c);

        if (c->io) {
                (void) sd_event_source_set_io_events(c->io, (c->is_paused ? 0 : EPOLLIN) |
                                                                    (c->wants_write ? EPOLLOUT : 0));
                (void) sd_event_source_set_enabled(c->io, SD_EVENT_ON);
        }

        /* Not a deferred source: one that arms itself again goes before every socket, for ever. */
        if (!is_done && c->tally)
                connection_wait(c);
        else if (!is_done)
                timer_arm(c->event, &c->resume, 0, on_resume, c);
}

void connection_wake(Connection *c) {
        if (!c->is_dispatching)
                defer_arm(c->event, &c->wake, SD_EVENT_PRIORITY_NORMAL, on_wake, c);
}

static void attach_socket(Connection *c, int fd) {
        c->fd = fd;
        (void) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        (void) setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){ SOCKET_BACKLOG }, sizeof(int));
        c->last_heard = steady_now();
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
        nghttp2_option_set_stream_reset_rate_limit(options, (uint64_t) RESET_BURST, RESETS_PER_SECOND);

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
        TAILQ_INIT(&c->overflows);
        start_session(c);
        return c;
}

static void note_origin(Connection *c, int fd) {
        union {
                struct sockaddr any;
                struct sockaddr_in v4;
                struct sockaddr_in6 v6;
        } peer = { .v6 = {} };

        (void) getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) });
        if (peer.any.sa_family == AF_INET) {
                (void) inet_ntop(AF_INET, &peer.v4.sin_addr, c->origin, sizeof(c->origin));
                return;
        }

        /* One host may have a whole /64. */
        if (!IN6_IS_ADDR_V4MAPPED(&peer.v6.sin6_addr))
                memset(peer.v6.sin6_addr.s6_addr + 8, 0, 8);
        (void) inet_ntop(AF_INET6, &peer.v6.sin6_addr, c->origin, sizeof(c->origin));
}

Connection *connection_accept(sd_event *event, int fd, SSL_CTX *context, const ConnectionHandler *handler,
                              void *userdata) {
        Connection *c = connection_new(event, true, handler, userdata);

        c->ssl = must(SSL_new(context));
        SSL_set_accept_state(c->ssl);
        note_origin(c, fd);
        /* Handshakes for clients that have tired of waiting would keep a busy relay's queue long for good.
         */
        if (poll(&(struct pollfd){ fd, POLLRDHUP }, 1, 0) > 0)
                fail_for(c, "it has hung up");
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
        while (c->io && !c->failure && has_last_words(c) && steady_now() < deadline) {
                c->wants_write = false;
                transmit(c);
                if (!receive(c) && !c->failure && has_last_words(c))
                        (void) poll(&(struct pollfd){ c->fd, POLLIN | (c->wants_write ? POLLOUT : 0) }, 1,
                                    (int) (usec_until(deadline, steady_now()) / USEC_PER_MSEC) + 1);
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
        fail(c, error ?: &(Error){ ERROR_STREAM_ERROR, "The connection was closed." });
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

bool connection_is_flushed(const Connection *c) {
        int n_unacknowledged = 0;
        const Call *call;

        if (!SSL_is_init_finished(c->ssl))
                return true;

        TAILQ_FOREACH(call, &c->calls, link)
                if (call->output.size > 0)
                        return false;

        (void) ioctl(c->fd, SIOCOUTQ, &n_unacknowledged);
        return c->unsent.size == 0 && (c->gateway || !nghttp2_session_want_write(c->session)) &&
               n_unacknowledged == 0;
}

const char *connection_origin(const Connection *c) {
        return c->origin;
}

const char *connection_server_name(const Connection *c) {
        return SSL_get_servername(c->ssl, TLSEXT_NAMETYPE_host_name);
}
