#include <sys/socket.h>

#include "base/datagram.h"
#include "base/proto.h"
#include "base/socket.h"
#include "node/launcher-client.h"

/* Few enough to fit the socket's buffer, so that sending never has to wait. */
#define IN_FLIGHT_MAX 16
#define REPLY_SIZE_MAX (16 * KIB)

typedef struct Pending {
        LauncherRequest request;
        uint64_t serial;
        TAILQ_ENTRY(Pending) link;
} Pending;

TAILQ_HEAD(PendingList, Pending);

struct LauncherClient {
        sd_event *event;
        char *socket_path;
        int fd;
        sd_event_source *io, *retry;

        struct PendingList waiting, in_flight;
        size_t n_in_flight;
        uint64_t last_serial;
};

static size_t count_fds(const LauncherRequest *request) {
        if (request->operation == LAUNCHER__OPERATION__OPERATION_INSPECT)
                return 2;
        return request->operation == LAUNCHER__OPERATION__OPERATION_LAUNCH ? LAUNCH_FDS : 0;
}

static void close_fds(LauncherRequest *request) {
        for (size_t i = 0; i < count_fds(request); i++)
                request->fds[i] = safe_close(request->fds[i]);
}

static void finish(struct PendingList *list, Pending *p, const Launcher__Reply *reply) {
        TAILQ_REMOVE(list, p, link);
        close_fds(&p->request);
        if (p->request.on_reply)
                p->request.on_reply(&p->request, reply);
        free(p);
}

static void disconnect(LauncherClient *c) {
        struct PendingList lost = TAILQ_HEAD_INITIALIZER(lost);

        c->io = sd_event_source_disable_unref(c->io);
        c->fd = safe_close(c->fd);
        c->n_in_flight = 0;

        TAILQ_CONCAT(&lost, &c->in_flight, link);
        TAILQ_FOREACH_SAFE(p, &lost, link)
                if (EXCHANGE(p->request.is_repeatable, false)) {
                        TAILQ_REMOVE(&lost, p, link);
                        TAILQ_INSERT_TAIL(&c->waiting, p, link);
                } else
                        finish(&lost, p, NULL);
}

static int send_request(LauncherClient *c, Pending *p) {
        Launcher__Request message = LAUNCHER__REQUEST__INIT;
        _cleanup_buffer_ Buffer encoded = {};

        message.serial = p->serial;
        message.operation = p->request.operation;
        message.agent_id = p->request.agent_id;
        message.turn = p->request.turn;
        message.mirror = p->request.mirror;
        message.cache = p->request.cache;
        message.shared = p->request.shared;
        message.reload = p->request.reload;
        proto_pack(&encoded, &message);
        return datagram_send(c->fd, buffer_bytes(&encoded), p->request.fds, count_fds(&p->request));
}

/* Returns false if something could not be sent. */
static bool send_waiting(LauncherClient *c) {
        for (Pending *p; (p = TAILQ_FIRST(&c->waiting)) && c->n_in_flight < IN_FLIGHT_MAX;) {
                if (c->fd < 0 || send_request(c, p) < 0)
                        return false;

                close_fds(&p->request);
                TAILQ_REMOVE(&c->waiting, p, link);
                TAILQ_INSERT_TAIL(&c->in_flight, p, link);
                c->n_in_flight++;
        }
        return true;
}

static int on_retry(sd_event_source *source, void *userdata);

static void flush(LauncherClient *c) {
        if (!send_waiting(c))
                defer_arm(c->event, &c->retry, SD_EVENT_PRIORITY_NORMAL, on_retry, c);
}

/* Returns false once nothing is left to read. */
static bool receive_reply(LauncherClient *c) {
        uint8_t datagram[REPLY_SIZE_MAX];
        Pending *p;

        ssize_t n = recv(c->fd, datagram, sizeof(datagram), 0);
        if (n < 0 && errno == EAGAIN)
                return false;

        _cleanup_proto_ Launcher__Reply *reply =
                n > 0 ? proto_unpack(&launcher__reply__descriptor, BYTES(datagram, (size_t) n)) : NULL;
        TAILQ_FOREACH(p, &c->in_flight, link)
                if (reply && p->serial == reply->serial) {
                        c->n_in_flight--;
                        finish(&c->in_flight, p, reply);
                        return true;
                }

        disconnect(c);
        return false;
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        (void) receive_reply(userdata);
        flush(userdata);
        return 0;
}

static int on_retry(sd_event_source *source, void *userdata) {
        Launcher__Reply failure = LAUNCHER__REPLY__INIT;
        LauncherClient *c = userdata;

        if (send_waiting(c))
                return 0;

        /* The launcher has restarted. What it answered before that still counts. */
        while (c->fd >= 0 && receive_reply(c))
                continue;
        disconnect(c);

        int r = c->fd = unix_connect(c->socket_path, SOCK_SEQPACKET | SOCK_NONBLOCK);
        if (r >= 0)
                r = sd_event_add_io(c->event, &c->io, c->fd, EPOLLIN, on_io, c);
        if (r >= 0 && send_waiting(c))
                return 0;

        _cleanup_free_ char *message = xasprintf("Cannot reach nfltr-launcher at %s: %s. Restart the node.",
                                                 c->socket_path, strerror(r < 0 ? -r : errno));
        failure.error = message;
        finish(&c->waiting, TAILQ_FIRST(&c->waiting), &failure);
        flush(c);
        return 0;
}

void launcher_submit(LauncherClient *c, const LauncherRequest *request) {
        Pending *p = new0(Pending, 1);

        *p = (Pending) { *request, ++c->last_serial };
        TAILQ_INSERT_TAIL(&c->waiting, p, link);
        flush(c);
}

LauncherClient *launcher_client_new(sd_event *event, const char *socket_path) {
        LauncherClient *c = new0(LauncherClient, 1);

        *c = (LauncherClient) { .event = event, .socket_path = xstrdup(socket_path), .fd = -1 };
        TAILQ_INIT(&c->waiting);
        TAILQ_INIT(&c->in_flight);
        return c;
}

LauncherClient *launcher_client_free(LauncherClient *c) {
        if (!c)
                return NULL;

        TAILQ_CONCAT(&c->waiting, &c->in_flight, link);
        TAILQ_FOREACH_SAFE(p, &c->waiting, link) {
                p->request.on_reply = NULL;
                finish(&c->waiting, p, NULL);
        }
        disconnect(c);
        sd_event_source_disable_unref(c->retry);
        free(c->socket_path);
        return mfree(c);
}
