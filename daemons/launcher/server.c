#include <sys/socket.h>
#include <sys/stat.h>

#include "base/datagram.h"
#include "base/log.h"
#include "base/proto.h"
#include "launcher/server.h"

#define CONNECTIONS_MAX 16
/* For each connection. Further requests wait in the socket. */
#define PENDING_MAX 64

/* It outlives its peer until the last of its requests is done. */
typedef struct Connection {
        Server *server;
        TAILQ_ENTRY(Connection) link;
        int fd;
        sd_event_source *source;
        unsigned n_pending;
        bool ended;
        /* Framed replies for which the socket had no room. */
        Buffer unsent;
} Connection;

/* Both have room for too much, so that request_parse() sees an excess. */
typedef struct Datagram {
        uint8_t data[REQUEST_SIZE_MAX + 1];
        size_t size;
        DatagramFds fds;
} Datagram;

static_assert(DATAGRAM_FDS_MAX > N_EXEC_FDS, "One descriptor too many must fit.");

static void datagram_done(Datagram *d) {
        datagram_fds_done(&d->fds);
}

static void connection_free(Connection *c) {
        TAILQ_REMOVE(&c->server->connections, c, link);
        c->server->n_connections--;
        sd_event_source_disable_unref(c->source);
        safe_close(c->fd);
        buffer_done(&c->unsent);
        free(c);
}

static bool connection_takes_requests(const Connection *c) {
        return !c->ended && c->n_pending < PENDING_MAX && c->unsent.size == 0;
}

/* Sends what it can and decides what to wait for. May free @c. */
static void connection_update(Connection *c) {
        Bytes reply;

        while (frame_peek(buffer_bytes(&c->unsent), SIZE_MAX, &reply) > 0) {
                /* After any other error nobody is left to read it. */
                if (send(c->fd, reply.data, reply.size, MSG_NOSIGNAL) < 0 && errno == EAGAIN)
                        break;
                buffer_consume(&c->unsent, FRAME_PREFIX_SIZE + reply.size);
        }

        if (c->ended && c->n_pending == 0 && c->unsent.size == 0) {
                connection_free(c);
                return;
        }

        uint32_t events = c->unsent.size > 0 ? EPOLLOUT : 0;
        if (connection_takes_requests(c))
                events = EPOLLIN | EPOLLRDHUP;

        (void) sd_event_source_set_io_events(c->source, events);
        (void) sd_event_source_set_enabled(c->source, events ? SD_EVENT_ON : SD_EVENT_OFF);
}

static void on_reply(const Launcher__Reply *reply, void *userdata) {
        Connection *c = userdata;

        frame_pack(&c->unsent, reply);
        c->n_pending--;
        connection_update(c);
}

/* The system's socket is open to the node's user too. */
static int check_operator(const Connection *c, Error *error) {
        struct ucred peer;

        if (getsockopt(c->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t) { sizeof(peer) }) < 0 ||
            (peer.uid != 0 && peer.uid != geteuid()))
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "Only root and the launcher's own user may run a command.");
        return 0;
}

static void serve(Connection *c, Datagram *d) {
        Launcher__Reply refusal = LAUNCHER__REPLY__INIT;
        mode_t fd_types[DATAGRAM_FDS_MAX];
        Request request;
        struct stat st;
        Error error;

        for (size_t i = 0; i < d->fds.n; i++)
                fd_types[i] = fstat(d->fds.fds[i], &st) < 0 ? 0 : st.st_mode & S_IFMT;

        c->n_pending++;
        if (request_parse(BYTES(d->data, d->size), fd_types, d->fds.n, &request, &error) >= 0 &&
            (!request_is_exec(&request) || check_operator(c, &error) >= 0)) {
                launcher_perform(c->server->launcher, &request, EXCHANGE(d->fds, (DatagramFds) {}), on_reply,
                                 c);
                return;
        }

        refusal.serial = request.serial;
        refusal.error = error.message;
        on_reply(&refusal, c);
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        _cleanup_(datagram_done) Datagram d = {};
        Connection *c = userdata;

        int r = connection_takes_requests(c) ? datagram_receive(fd, d.data, sizeof(d.data), &d.fds) :
                                               -EAGAIN;
        d.size = MAX(r, 0);

        /* A request with only default values is empty too. */
        if (r >= 0 && (d.size > 0 || !(events & (EPOLLHUP | EPOLLRDHUP))))
                serve(c, &d);
        else if (r != -EAGAIN)
                c->ended = true;

        connection_update(c);
        return 0;
}

static void on_connection(int fd, void *userdata) {
        Server *server = userdata;
        Connection *c = new0(Connection, 1);

        *c = (Connection) { .server = server, .fd = fd };
        TAILQ_INSERT_TAIL(&server->connections, c, link);

        int r = ++server->n_connections > CONNECTIONS_MAX ?
                        -EUSERS :
                        sd_event_add_io(server->launcher->daemon->event, &c->source, fd,
                                        EPOLLIN | EPOLLRDHUP, on_io, c);
        if (r < 0) {
                (void) log_warning_errno(r, "Refusing a connection: %m");
                connection_free(c);
        }
}

int server_init(Server *server, Launcher *launcher, Error *error) {
        *server = (Server) { .launcher = launcher };
        TAILQ_INIT(&server->connections);

        return daemon_listen(launcher->daemon, true, on_connection, server, &server->listener, error);
}

void server_done(Server *server) {
        TAILQ_FOREACH_SAFE(c, &server->connections, link)
                connection_free(c);
        listener_free(server->listener);
}
