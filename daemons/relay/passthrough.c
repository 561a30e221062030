/* While any share is passed through, a new connection's ClientHello is looked at, and left in its socket. */

#include "net/peer-address.h"
#include "net/splice.h"
#include "relay/client-hello.h"
#include "relay/share.h"

#define HELLO_SIZE_MAX (17 * KIB)

/* A connection whose ClientHello is still to come. */
typedef struct Arrival {
        /* First, so that a stranger leads to its arrival. */
        Stranger stranger;
        Manager *manager;
        int fd;
        sd_event_source *io, *timer;
} Arrival;

typedef struct Passage {
        LIST_ENTRY(Passage) link;
        Share *share;
        Splice *splice;
} Passage;

static void on_passage_end(const Error *error, void *userdata) {
        Passage *p = userdata;

        tally_count_connections(p->share->tally, -1);
        LIST_REMOVE(p, link);
        free(p);
}

void passages_cut(Share *s) {
        LIST_FOREACH_SAFE(p, &s->passages, link) {
                splice_abort(p->splice, &(Error) { ERROR_TUNNEL_CLOSED, "The share has ended." });
                on_passage_end(NULL, p);
        }
}

static void pass_through(Share *s, int fd) {
        struct in6_addr address = peer_address(fd);
        Manager *m = s->manager;

        if (!restrictions_allow_address(&s->restrictions, &address) || !share_has_room(s) ||
            !share_takes_connection(s)) {
                m->shares.n_refusals++;
                safe_close(fd);
                return;
        }

        Passage *p = new0(Passage, 1);

        p->share = s;
        tally_count_connections(s->tally, 1);
        visitor_keep_alive(fd);
        LIST_INSERT_HEAD(&s->passages, p, link);
        p->splice = splice_open(m->daemon->event, fd, s->sessions, "tls", on_passage_end, p);
        m->shares.n_visits++;
}

/* Returns the socket. */
static int arrival_free(Arrival *a) {
        int fd = a->fd;

        strangers_remove(&a->manager->shares.arrivals, &a->stranger);
        sd_event_source_disable_unref(a->io);
        sd_event_source_disable_unref(a->timer);
        free(a);
        return fd;
}

static int on_too_late(sd_event_source *source, usec_t now, void *userdata) {
        safe_close(arrival_free(userdata));
        return 0;
}

static int on_bytes(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Manager *m = ((Arrival *) userdata)->manager;
        uint8_t hello[HELLO_SIZE_MAX];
        char name[HOST_SIZE] = "";
        ssize_t n = recv(fd, hello, sizeof(hello), MSG_PEEK);

        if (n < 0 && errno == EAGAIN)
                return 0;
        if (n > 0 && !client_hello_read(m->shares.hello_context, BYTES(hello, n), name) &&
            (size_t) n < sizeof(hello) && !(events & EPOLLRDHUP))
                return 0;

        Share *s = share_find(m, name);

        if (s && s->is_passthrough)
                pass_through(s, arrival_free(userdata));
        else
                server_take(m, arrival_free(userdata));
        return 0;
}

bool passthrough_take(Manager *m, int fd) {
        Shares *shares = &m->shares;

        if (shares->n_passthrough == 0)
                return false;
        if (!shares->hello_context) {
                shares->hello_context = client_hello_context_new();
                TAILQ_INIT(&shares->arrivals.all);
        }

        char origin[INET6_ADDRSTRLEN];
        Arrival *a = new0(Arrival, 1);

        *a = (Arrival) { .manager = m, .fd = fd };
        /* Edge-triggered, because nothing is read. */
        if (sd_event_add_io(m->daemon->event, &a->io, fd, EPOLLIN | EPOLLRDHUP | EPOLLET, on_bytes, a) < 0) {
                safe_close(arrival_free(a));
                return true;
        }
        timer_arm(m->daemon->event, &a->timer, STRANGER_TIMEOUT, on_too_late, a);

        peer_origin(fd, origin);

        Stranger *oldest = strangers_add(&shares->arrivals, &a->stranger, origin);
        if (oldest)
                safe_close(arrival_free((Arrival *) oldest));
        m->n_limit_hits += oldest != NULL;
        return true;
}

void passthrough_done(Manager *m) {
        TAILQ_FOREACH_SAFE(stranger, &m->shares.arrivals.all, link)
                safe_close(arrival_free((Arrival *) stranger));
        SSL_CTX_free(m->shares.hello_context);
}
