#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/fs.h"
#include "base/socket.h"
#include "net/connector.h"

#define CONNECT_TIMEOUT (5 * USEC_PER_SEC)
/* An address gets this long a start on the next, as in RFC 8305. */
#define HEAD_START (250 * USEC_PER_MSEC)
#define ATTEMPTS_MAX 16
/* A crowd of sessions must not take a thread each. An older look-up may hang on a network that is gone. */
#define LOOKUP_SHARED_FOR USEC_PER_SEC

/* Shared with the thread, since getaddrinfo() cannot be cancelled. */
typedef struct Lookup {
        atomic_int n_ref;
        LIST_ENTRY(Lookup) link;
        usec_t started;
        char host[256], port[8];
        int done_fd;
        atomic_int result;
        /* The second is only for localhost. */
        struct addrinfo *addresses[2];
} Lookup;

struct Connector {
        sd_event *event;
        DialHandler handler;
        void *userdata;

        Lookup *lookup;
        const struct addrinfo *order[ATTEMPTS_MAX];
        /* Each owns its socket. */
        sd_event_source *attempts[ATTEMPTS_MAX];
        size_t n_addresses, n_started, n_open;
        int last_errno;
        bool resets_on_close;
        sd_event_source *looked_up, *timer;
};

static LIST_HEAD(, Lookup) running;
static pthread_mutex_t running_lock = PTHREAD_MUTEX_INITIALIZER;

static void lookup_unref(Lookup *l) {
        if (atomic_fetch_sub(&l->n_ref, 1) > 1)
                return;

        for (size_t i = 0; i < ELEMENTSOF(l->addresses) && l->addresses[i]; i++)
                freeaddrinfo(l->addresses[i]);
        safe_close(l->done_fd);
        free(l);
}

static void *lookup_thread(void *userdata) {
        Lookup *l = userdata;

        l->result = getaddrinfo(l->host, l->port, &(struct addrinfo) { .ai_socktype = SOCK_STREAM },
                                l->addresses);
        (void) pthread_mutex_lock(&running_lock);
        LIST_REMOVE(l, link);
        (void) pthread_mutex_unlock(&running_lock);

        (void) eventfd_write(l->done_fd, 1);
        lookup_unref(l);
        return NULL;
}

static void stop(Connector *c) {
        for (size_t i = 0; i < c->n_started; i++)
                c->attempts[i] = sd_event_source_disable_unref(c->attempts[i]);
        c->looked_up = sd_event_source_disable_unref(c->looked_up);
        c->timer = sd_event_source_disable_unref(c->timer);
}

static int fail(Connector *c, const char *verb, const char *reason) {
        Error error;

        stop(c);
        (void) error_set(&error, ERROR_STREAM_ERROR, "Cannot %s %s, port %s: %s.", verb, c->lookup->host,
                         c->lookup->port, reason);
        c->handler(-1, &error, c->userdata);
        return 0;
}

static int succeed(Connector *c, int fd) {
        stop(c);
        c->handler(fd, NULL, c->userdata);
        return 0;
}

static int try_next(Connector *c);

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Connector *c = userdata;

        if (c->n_started < c->n_addresses || c->n_open == 0)
                return try_next(c);
        return fail(c, "connect to", strerror(ETIMEDOUT));
}

static int on_connected(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Connector *c = userdata;

        (void) getsockopt(fd, SOL_SOCKET, SO_ERROR, &c->last_errno, &(socklen_t) { sizeof(int) });
        if (c->last_errno != 0) {
                (void) sd_event_source_set_enabled(source, SD_EVENT_OFF);
                c->n_open--;
                return try_next(c);
        }

        (void) sd_event_source_set_io_fd_own(source, false);
        return succeed(c, fd);
}

/* Returns 1 if it has connected, 0 if that is under way, or a negative errno. */
static int start_connecting(int fd, const struct addrinfo *a) {
        int r = errno_result(connect(fd, a->ai_addr, a->ai_addrlen));

        /* On loopback the handshake is over already, which only a second call tells. */
        if (r == -EINPROGRESS)
                r = errno_result(connect(fd, a->ai_addr, a->ai_addrlen));
        return r == -EALREADY ? 0 : r < 0 ? r : 1;
}

static int try_next(Connector *c) {
        while (c->n_started < c->n_addresses) {
                const struct addrinfo *a = c->order[c->n_started];
                sd_event_source **attempt = &c->attempts[c->n_started++];
                int fd = errno_result(socket(a->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

                if (fd >= 0 && c->resets_on_close)
                        socket_set_reset_on_close(fd, true);

                int r = fd < 0 ? fd : start_connecting(fd, a);
                if (r > 0)
                        return succeed(c, fd);
                if (r == 0 && (r = sd_event_add_io(c->event, attempt, fd, EPOLLOUT, on_connected, c)) >= 0) {
                        (void) sd_event_source_set_io_fd_own(*attempt, true);
                        c->n_open++;
                        break;
                }

                /* That this host lacks one family says less than what the other has answered. */
                if (c->last_errno == 0 || r == -ECONNREFUSED)
                        c->last_errno = -r;
                safe_close(fd);
        }

        if (c->n_open == 0)
                return fail(c, "connect to", strerror(c->last_errno));

        timer_arm(c->event, &c->timer, c->n_started < c->n_addresses ? HEAD_START : CONNECT_TIMEOUT,
                  on_timer, c);
        return 0;
}

/* The families take turns, since often all of one's addresses are dead. */
static void order_addresses(Connector *c) {
        const struct addrinfo *first = c->lookup->addresses[0], *next[2] = { first, first };

        for (size_t turn = 0; (next[0] || next[1]) && c->n_addresses < ATTEMPTS_MAX; turn ^= 1) {
                while (next[turn] && (next[turn]->ai_family != first->ai_family) != turn)
                        next[turn] = next[turn]->ai_next;
                if (next[turn])
                        c->order[c->n_addresses++] = EXCHANGE(next[turn], next[turn]->ai_next);
        }
}

static int on_looked_up(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Connector *c = userdata;

        stop(c);
        if (c->lookup->result != 0)
                return fail(c, "look up", gai_strerror(c->lookup->result));

        order_addresses(c);
        return try_next(c);
}

/* An address needs no thread, and localhost is loopback whatever a name server says (RFC 6761). */
static bool take_literal(Connector *c) {
        static const struct addrinfo numeric = { AI_NUMERICHOST | AI_NUMERICSERV,
                                                 .ai_socktype = SOCK_STREAM };
        Lookup *l = c->lookup;
        bool is_local = strcaseeq(l->host, "localhost");

        STRV_FOREACH(host, ((char *[]) { is_local ? "127.0.0.1" : l->host, is_local ? "::1" : NULL, NULL }))
                if (getaddrinfo(*host, l->port, &numeric, &l->addresses[c->n_addresses]) == 0) {
                        c->order[c->n_addresses] = l->addresses[c->n_addresses];
                        c->n_addresses++;
                }
        return c->n_addresses > 0;
}

static int on_start(sd_event_source *source, void *userdata) {
        return try_next(userdata);
}

/* With the lock held. */
static int join_or_start_lookup(Connector *c) {
        Lookup *l = c->lookup, *other;
        pthread_t thread;

        l->started = steady_now();
        LIST_FOREACH(other, &running, link)
                if (streq(other->host, l->host) && streq(other->port, l->port) &&
                    l->started < other->started + LOOKUP_SHARED_FOR) {
                        other->n_ref++;
                        lookup_unref(EXCHANGE(c->lookup, other));
                        return 0;
                }

        int r = l->done_fd = errno_result(eventfd(0, EFD_CLOEXEC));
        if (r < 0 || (r = -pthread_create(&thread, NULL, lookup_thread, l)) < 0)
                return r;

        l->n_ref++;
        LIST_INSERT_HEAD(&running, l, link);
        return -pthread_detach(thread);
}

static int await_lookup(Connector *c) {
        (void) pthread_mutex_lock(&running_lock);
        int r = join_or_start_lookup(c);
        (void) pthread_mutex_unlock(&running_lock);
        if (r < 0)
                return r;

        /* A loop takes each descriptor only once. */
        _cleanup_close_ int fd = errno_result(fcntl(c->lookup->done_fd, F_DUPFD_CLOEXEC, 3));

        r = fd < 0 ? fd : sd_event_add_io(c->event, &c->looked_up, fd, EPOLLIN, on_looked_up, c);
        if (r < 0)
                return r;

        TAKE_FD(fd);
        return sd_event_source_set_io_fd_own(c->looked_up, true);
}

Connector *connector_new(sd_event *event, const char *host, uint16_t port, DialHandler handler,
                         void *userdata) {
        Connector *c = new0(Connector, 1);

        *c = (Connector) {
                .event = event, .handler = handler, .userdata = userdata, .lookup = new0(Lookup, 1)
        };
        c->lookup->n_ref = 1;
        c->lookup->done_fd = -1;
        STRING_COPY(c->lookup->host, host);
        snprintf(c->lookup->port, sizeof(c->lookup->port), "%u", port);

        if (take_literal(c) || (c->last_errno = -await_lookup(c)) > 0)
                defer_arm(event, &c->looked_up, SD_EVENT_PRIORITY_NORMAL, on_start, c);
        return c;
}

void connector_reset_on_close(Connector *c) {
        c->resets_on_close = true;
}

Connector *connector_free(Connector *c) {
        if (!c)
                return NULL;

        stop(c);
        lookup_unref(c->lookup);
        return mfree(c);
}
