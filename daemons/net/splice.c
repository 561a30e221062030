#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "base/socket.h"
#include "net/connector.h"
#include "net/grpc-private.h"
#include "net/splice.h"

/* With the heads of all its layers, one read then leaves in one write of full records. */
#define READ_SIZE (WRITE_BATCH_SIZE - KIB)
/* What a program wrote before it reset its connection often says why, so that gets this long to arrive. */
#define LAST_WORDS_TIMEOUT (5 * USEC_PER_SEC)
/* Where TCP would try again by itself, a Unix socket whose queue is full refuses. */
#define QUEUE_TIMEOUT (5 * USEC_PER_SEC)
/* No event tells of the end of either wait. */
#define POLL_INTERVAL (10 * USEC_PER_MSEC)

struct Splice {
        sd_event *event;
        SpliceHandler on_end;
        void *userdata;

        Call *session;
        Connector *connector;
        /* A Unix socket that is yet to be connected to. */
        char *path;
        usec_t queue_end;
        IoWatch watch;
        /* For the socket. It outlasts the session. */
        Buffer unwritten;
        /* The session's, if it has one, and what that is charged once the session has gone. */
        Tally *tally;
        size_t n_charged;
        bool has_read_all, has_received_all, is_shut_down;

        Error *failure;
        usec_t last_words_end;
        sd_event_source *timer;
};

static _Thread_local Buffer spare;

static void fail(Splice *s, const Error *error) {
        if (s->failure)
                return;

        *(s->failure = new0(Error, 1)) = *error;
        if (error->code == ERROR_CONNECTION_RESET)
                s->last_words_end = steady_now() + LAST_WORDS_TIMEOUT;
}

static void fail_socket(Splice *s) {
        fail(s, &(Error) { ERROR_CONNECTION_RESET, "The program at this end has reset its connection." });
        buffer_done(&s->unwritten);
}

static void write_socket(Splice *s) {
        if (s->unwritten.size > 0) {
                ssize_t n =
                        send(s->watch.fd, buffer_bytes(&s->unwritten).data, s->unwritten.size, MSG_NOSIGNAL);

                if (n < 0 && errno != EAGAIN)
                        fail_socket(s);
                if (n <= 0)
                        return;

                buffer_consume(&s->unwritten, n);
                if (s->session) {
                        call_keep(s->session, s->unwritten.capacity, true);
                        call_credit(s->session, n);
                }
        }

        if (s->unwritten.size == 0 && s->has_received_all && !EXCHANGE(s->is_shut_down, true))
                (void) shutdown(s->watch.fd, SHUT_WR);
}

static void read_socket(Splice *s) {
        if (!s->session || s->has_read_all || !s->watch.has_input ||
            call_backlog(s->session) >= READ_SIZE / 2)
                return;

        Buffer bytes = {};

        buffer_borrow(&bytes, &spare);
        ssize_t n = recv(s->watch.fd, buffer_reserve(&bytes, READ_SIZE), READ_SIZE, 0);

        bytes.size = MAX(n, (ssize_t) 0);
        /* A few bytes are copied, or they would hold all that memory. */
        if (bytes.size >= READ_SIZE / 2)
                call_forward(s->session, &bytes);
        else if (n > 0)
                call_write(s->session, buffer_bytes(&bytes));
        else if (n < 0 && errno == EAGAIN)
                s->watch.has_input = false;
        else {
                s->has_read_all = true;
                /* Once a write has taken the error, a reset reads like an end. */
                if (n < 0 || s->failure)
                        fail_socket(s);
                else
                        call_end_output(s->session);
        }
        buffer_return(&bytes, &spare);
}

static bool has_last_words(const Splice *s) {
        int n_unacknowledged = 0;

        if (steady_now() >= s->last_words_end)
                return false;
        if (s->session)
                return !s->has_read_all || call_backlog(s->session) > 0;

        (void) ioctl(s->watch.fd, SIOCOUTQ, &n_unacknowledged);
        return !s->watch.has_failed && (s->unwritten.size > 0 || n_unacknowledged > 0);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        watch_wake(&((Splice *) userdata)->watch);
        return 0;
}

static void connect_to_path(Splice *s);

static void on_turn(void *userdata) {
        Splice *s = userdata;

        if (s->path && s->session)
                connect_to_path(s);
        if (s->watch.fd >= 0) {
                if (s->watch.has_failed)
                        fail_socket(s);
                write_socket(s);
                read_socket(s);
        }

        if (s->failure && has_last_words(s))
                return timer_arm(s->event, &s->timer, POLL_INTERVAL, on_timer, s);
        if (!s->failure && (s->session || !s->is_shut_down))
                return;

        if (!s->failure)
                socket_set_reset_on_close(s->watch.fd, false);
        s->session = session_abort(s->session, s->failure);
        s->on_end(s->failure, s->userdata);
        splice_abort(s, NULL);
}

static void on_input(Call *session, void *userdata) {
        Splice *s = userdata;

        buffer_move(&s->unwritten, call_input(session));
        s->has_received_all = call_input_ended(session);
        call_keep(session, s->unwritten.capacity, false);
        watch_wake(&s->watch);
}

static void on_sent(Call *session, size_t n, void *userdata) {
        Splice *s = userdata;

        if (s->watch.has_input)
                watch_wake(&s->watch);
}

static void on_close(const Error *error, void *userdata) {
        Splice *s = userdata;

        s->session = NULL;
        s->connector = connector_free(s->connector);
        if (error)
                fail(s, error);
        if (s->watch.fd < 0)
                s->last_words_end = 0;
        if (s->tally && (!s->failure || s->last_words_end > 0))
                s->tally->account->n_bytes += s->n_charged = s->unwritten.capacity;
        watch_wake(&s->watch);
}

static const CallHandler handler = { on_input, on_sent, on_close };

static Splice *splice_new(sd_event *event, SpliceHandler on_end, void *userdata) {
        Splice *s = new0(Splice, 1);

        *s = (Splice) { event, on_end, userdata };
        watch_init(&s->watch, event, on_turn, s);
        return s;
}

static void take_session(Splice *s, Call *session) {
        s->session = session;
        if (call_tally(session)) {
                s->tally = tally_ref(call_tally(session));
                watch_set_group(&s->watch, &s->tally->account->watches);
        }
}

static void attach(Splice *s, int fd) {
        Error error;

        int r = watch_attach(&s->watch, fd);
        if (r < 0) {
                (void) error_set_errno(&error, r, "Cannot watch a connection: %m");
                fail(s, &error);
        }

        /* Or the kernel would end it cleanly if this process died. */
        socket_set_reset_on_close(s->watch.fd, true);
        (void) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int) { 1 }, sizeof(int));
        s->watch.has_input = true;
        watch_wake(&s->watch);
}

Splice *splice_open(sd_event *event, int fd, Link *link, const char *service, SpliceHandler on_end,
                    void *userdata) {
        Splice *s = splice_new(event, on_end, userdata);

        attach(s, fd);
        take_session(s, link_open_session(link, service, &handler, s));
        return s;
}

static void on_connected(int fd, const Error *error, void *userdata) {
        Splice *s = userdata;
        Error unreachable;

        if (fd >= 0) {
                attach(s, fd);
                session_accept(s->session);
        } else {
                (void) error_set(&unreachable, ERROR_TARGET_UNREACHABLE, "%s", error->message);
                fail(s, &unreachable);
                watch_wake(&s->watch);
        }
        s->connector = connector_free(s->connector);
}

static void connect_to_path(Splice *s) {
        _cleanup_free_ char *path = TAKE_PTR(s->path);
        Error error;

        int fd = unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK);
        if (fd >= 0)
                return on_connected(fd, NULL, s);

        if (fd == -EAGAIN && steady_now() < s->queue_end) {
                s->path = TAKE_PTR(path);
                return timer_arm(s->event, &s->timer, POLL_INTERVAL, on_timer, s);
        }

        (void) error_set_errno(&error, fd == -EAGAIN ? ETIMEDOUT : fd, "Cannot connect to %s: %m.", path);
        on_connected(-1, &error, s);
}

Splice *splice_connect(sd_event *event, Call *session, const Target *target, SpliceHandler on_end,
                       void *userdata) {
        Splice *s = splice_new(event, on_end, userdata);

        take_session(s, session);
        call_set_handler(session, &handler, s);
        if (target->port > 0) {
                s->connector = connector_new(event, target->place, target->port, on_connected, s);
                connector_reset_on_close(s->connector);
        } else {
                s->path = xstrdup(target->place);
                s->queue_end = steady_now() + QUEUE_TIMEOUT;
                connect_to_path(s);
        }
        return s;
}

Splice *splice_abort(Splice *s, const Error *error) {
        if (!s)
                return NULL;

        session_abort(s->session, error ?: &(Error) { ERROR_TUNNEL_CLOSED, "The tunnel was closed." });
        connector_free(s->connector);
        watch_done(&s->watch);
        if (s->tally)
                s->tally->account->n_bytes -= s->n_charged;
        tally_unref(s->tally);
        sd_event_source_disable_unref(s->timer);
        buffer_done(&s->unwritten);
        free(s->path);
        free(s->failure);
        return mfree(s);
}
