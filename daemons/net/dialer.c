#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/alloc.h"
#include "net/dialer.h"

#define CONNECT_TIMEOUT (5 * USEC_PER_SEC)

/* Shared with the thread, since getaddrinfo() cannot be cancelled. */
typedef struct Lookup {
        atomic_int n_ref;
        char host[256], port[8];
        int done_fd;
        atomic_int result;
        struct addrinfo *addresses;
} Lookup;

struct Dialer {
        sd_event *event;
        DialHandler handler;
        void *userdata;

        Lookup *lookup;
        struct addrinfo *next;
        int fd, last_errno;
        sd_event_source *io, *timeout;
};

static void lookup_unref(Lookup *l) {
        if (atomic_fetch_sub(&l->n_ref, 1) > 1)
                return;

        if (l->addresses)
                freeaddrinfo(l->addresses);
        safe_close(l->done_fd);
        free(l);
}

static void *lookup_thread(void *userdata) {
        Lookup *l = userdata;

        l->result = getaddrinfo(l->host, l->port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
                                &l->addresses);
        (void) eventfd_write(l->done_fd, 1);
        lookup_unref(l);
        return NULL;
}

static void abandon_attempt(Dialer *d) {
        d->io = sd_event_source_disable_unref(d->io);
        d->fd = safe_close(d->fd);
}

static int fail(Dialer *d, const char *verb, const char *reason) {
        Error error;

        (void) error_set(&error, ERROR_STREAM_ERROR, "Cannot %s %s, port %s: %s.", verb, d->lookup->host,
                         d->lookup->port, reason);
        d->handler(-1, &error, d->userdata);
        return 0;
}

static int try_next(Dialer *d);

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        return try_next(userdata);
}

static int on_connected(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Dialer *d = userdata;

        (void) getsockopt(fd, SOL_SOCKET, SO_ERROR, &d->last_errno, &(socklen_t){ sizeof(int) });
        if (d->last_errno != 0)
                return try_next(d);

        d->io = sd_event_source_disable_unref(d->io);
        d->timeout = sd_event_source_disable_unref(d->timeout);
        d->handler(TAKE_FD(d->fd), NULL, d->userdata);
        return 0;
}

static int try_next(Dialer *d) {
        for (abandon_attempt(d); d->next; abandon_attempt(d)) {
                const struct addrinfo *a = EXCHANGE(d->next, d->next->ai_next);

                d->fd = socket(a->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
                if (d->fd < 0 || (connect(d->fd, a->ai_addr, a->ai_addrlen) < 0 && errno != EINPROGRESS) ||
                    sd_event_add_io(d->event, &d->io, d->fd, EPOLLOUT, on_connected, d) < 0) {
                        d->last_errno = errno;
                        continue;
                }

                d->last_errno = ETIMEDOUT;
                timer_arm(d->event, &d->timeout, CONNECT_TIMEOUT, on_timeout, d);
                return 0;
        }

        d->timeout = sd_event_source_disable_unref(d->timeout);
        return fail(d, "connect to", strerror(d->last_errno));
}

static int on_looked_up(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Dialer *d = userdata;

        abandon_attempt(d);
        if (d->lookup->result != 0)
                return fail(d, "look up", gai_strerror(d->lookup->result));

        d->next = d->lookup->addresses;
        return try_next(d);
}

static int start_lookup(Dialer *d) {
        Lookup *l = d->lookup;
        pthread_t thread;

        int r = l->done_fd = errno_result(eventfd(0, EFD_CLOEXEC));
        if (r >= 0)
                r = sd_event_add_io(d->event, &d->io, l->done_fd, EPOLLIN, on_looked_up, d);
        if (r < 0)
                return r;

        l->n_ref++;
        r = pthread_create(&thread, NULL, lookup_thread, l);
        if (r != 0) {
                l->n_ref--;
                return -r;
        }
        return -pthread_detach(thread);
}

Dialer *dialer_new(sd_event *event, const char *host, uint16_t port, DialHandler handler, void *userdata) {
        Dialer *d = new0(Dialer, 1);

        *d = (Dialer){
                .event = event, .handler = handler, .userdata = userdata, .lookup = new0(Lookup, 1), .fd = -1
        };
        d->lookup->n_ref = 1;
        STRING_COPY(d->lookup->host, host);
        snprintf(d->lookup->port, sizeof(d->lookup->port), "%u", port);

        d->last_errno = -start_lookup(d);
        if (d->last_errno > 0)
                timer_arm(event, &d->timeout, 0, on_timeout, d);
        return d;
}

Dialer *dialer_free(Dialer *d) {
        if (!d)
                return NULL;

        abandon_attempt(d);
        sd_event_source_disable_unref(d->timeout);
        lookup_unref(d->lookup);
        return mfree(d);
}
