/* Connections that keep order, and may be slow, cut or dead. It stands in for net/grpc.h. */

#include "net/grpc.h"
#include "world.h"

/* Messages here are small, so it is chance that fills a stream's window, until the relay has had one. */
#define CONGESTION_ODDS 16
#define FIRST_FD (1 << 24)
#define RETRANSMIT_DELAY_MAX (2 * USEC_PER_SEC)

typedef enum PacketKind {
        PACKET_CONNECT,
        PACKET_ACCEPT,
        PACKET_OPEN,
        PACKET_DATA,
        PACKET_CREDIT,
        PACKET_END,
        PACKET_RESET,
        PACKET_CLOSE,
} PacketKind;

typedef struct Packet {
        PacketKind kind;
        usec_t due;
        /* The receiver's end of it. */
        Call *call;
        /* For the end of a failed call, its message. */
        Buffer data;
        ErrorCode status;
        STAILQ_ENTRY(Packet) link;
} Packet;

struct Call {
        Connection *connection;
        Call *peer;
        char *headers[4];
        const CallHandler *handler;
        void *userdata;
        Buffer input;
        size_t backlog;
        bool input_ended;
        SLIST_ENTRY(Call) link;
};

/* Both ends stay in memory until the seed is over. */
struct Connection {
        Host *host;
        Connection *peer;
        const ConnectionHandler *handler;
        void *userdata;
        SLIST_HEAD(, Call) calls;

        STAILQ_HEAD(, Packet) inbox;
        /* A client's Packets wait here until the handshake is over. */
        Buffer outbox;
        usec_t last_due, last_heard;
        sd_event_source *arrival;
        bool is_server, is_established, is_dispatching, is_dead, is_closed;
        Error *failure;
        SLIST_ENTRY(Connection) link;
};

static SLIST_HEAD(, Connection) connections;
static AcceptHandler accept_handler;
static void *accept_userdata;
static Connection *being_accepted;

static const Error was_cut = { ERROR_STREAM_ERROR, "The connection was cut." };

static void drop_packet(Connection *c) {
        Packet *p = STAILQ_FIRST(&c->inbox);

        STAILQ_REMOVE_HEAD(&c->inbox, link);
        buffer_done(&p->data);
        free(p);
}

static void stop_receiving(Connection *c) {
        c->is_dead = true;
        c->arrival = sd_event_source_disable_unref(c->arrival);
        while (!STAILQ_EMPTY(&c->inbox))
                drop_packet(c);
}

static int on_arrival(sd_event_source *source, usec_t now, void *userdata);

static void await_packet(Connection *c) {
        if (!STAILQ_EMPTY(&c->inbox))
                timer_arm(host_event(c->host), &c->arrival,
                          usec_until(STAILQ_FIRST(&c->inbox)->due, world.now), on_arrival, c);
}

static void post(Connection *to, Packet packet) {
        if (to->is_dead)
                return buffer_done(&packet.data);

        Packet *p = new0(Packet, 1);

        *p = packet;
        p->due = to->last_due = MAX(to->last_due, world.now + roll(world.latency));
        STAILQ_INSERT_TAIL(&to->inbox, p, link);
        if (STAILQ_FIRST(&to->inbox) == p)
                await_packet(to);
}

static void transmit(Call *call, PacketKind kind, ErrorCode status, Bytes data) {
        Connection *c = call->connection;
        Packet packet = { kind, .call = call->peer, .status = status };

        if (!host_is_live(c->host) || c->is_closed)
                return;

        digest(data);
        buffer_append(&packet.data, data);
        if (c->is_server || c->is_established)
                post(c->peer, packet);
        else
                buffer_append(&c->outbox, BYTES(&packet, sizeof(packet)));
        crash_point(c->host);
}

static void flush_outbox(Connection *c) {
        for (size_t i = 0; i < c->outbox.size / sizeof(Packet); i++)
                post(c->peer, ((Packet *) c->outbox.memory)[i]);
        buffer_done(&c->outbox);
}

static void close_call(Call *call, const Error *error) {
        const CallHandler *handler = TAKE_PTR(call->handler);

        if (handler)
                handler->on_close(error, call->userdata);
}

static void destroy(Connection *c) {
        Call *call;

        if (EXCHANGE(c->is_closed, true))
                return;

        stop_receiving(c);
        post(c->peer, (Packet) { PACKET_CLOSE });
        SLIST_FOREACH(call, &c->calls, link)
                close_call(call, c->failure);
        if (c->handler)
                c->handler->on_close(c->failure, c->userdata);
}

static void fail(Connection *c, const Error *error) {
        if (!c->failure)
                *(c->failure = new0(Error, 1)) = *error;
}

static void take_end(Call *call, Packet *p) {
        Error status = { p->status };

        call->input_ended = true;
        if (call->handler)
                call->handler->on_input(call, call->userdata);
        if (call->connection->is_server)
                return;

        STRING_COPY(status.message, buffer_string(&p->data));
        close_call(call, p->status == ERROR_NONE ? NULL : &status);
}

static void take_data(Call *call, Bytes data) {
        if (call->peer->backlog > 0)
                post(call->connection->peer, (Packet) { PACKET_CREDIT, .call = call->peer });

        /* Frames need not end where messages do. */
        size_t split = one_in(8) ? roll(data.size) : 0;

        for (size_t n; call->handler && data.size > 0; data = bytes_skip(data, n)) {
                n = EXCHANGE(split, 0) ?: data.size;
                buffer_append(&call->input, bytes_head(data, n));
                call->handler->on_input(call, call->userdata);
        }
}

static void take_packet(Connection *c, Packet *p) {
        Call *call = p->call;

        if (p->kind != PACKET_CREDIT)
                c->last_heard = steady_now();

        switch (p->kind) {
        case PACKET_CONNECT:
                being_accepted = c;
                post(c->peer, (Packet) { PACKET_ACCEPT });
                return accept_handler ? accept_handler(FIRST_FD, accept_userdata) : fail(c, &was_cut);
        case PACKET_ACCEPT:
                c->is_established = true;
                return flush_outbox(c);
        case PACKET_OPEN:
                if (c->handler)
                        c->handler->on_call(call,
                                            &(CallHeaders) { call->headers[0], call->headers[1],
                                                             call->headers[2], call->headers[3] },
                                            c->userdata);
                return;
        case PACKET_DATA:
                return take_data(call, buffer_bytes(&p->data));
        case PACKET_CREDIT:
                call->backlog = 0;
                if (call->handler && call->handler->on_sent)
                        call->handler->on_sent(call, 1, call->userdata);
                return;
        case PACKET_END:
                return take_end(call, p);
        case PACKET_RESET:
                return close_call(call, &was_cut);
        case PACKET_CLOSE:
                return fail(c, &was_cut);
        }
}

static int on_arrival(sd_event_source *source, usec_t now, void *userdata) {
        Connection *c = userdata;
        Packet *head = STAILQ_FIRST(&c->inbox);
        usec_t healed =
                MAX(c->host->deaf_until, MAX(c->peer->host->mute_until, c->peer->host->asleep_until));

        if (healed > world.now) {
                head->due = c->last_due = MAX(c->last_due, healed + roll(RETRANSMIT_DELAY_MAX));
                await_packet(c);
                return 0;
        }

        /* A host that is off cannot even refuse. */
        if (!c->host->is_running) {
                stop_receiving(c);
                if (!c->host->is_off)
                        post(c->peer, (Packet) { PACKET_CLOSE });
                return 0;
        }

        Packet packet = *head;

        head->data = (Buffer) {};
        drop_packet(c);
        await_packet(c);

        c->is_dispatching = true;
        take_packet(c, &packet);
        c->is_dispatching = false;
        buffer_done(&packet.data);
        if (c->failure)
                destroy(c);
        return 0;
}

static Connection *connection_new(Host *host) {
        Connection *c = new0(Connection, 1);

        c->host = host;
        c->is_server = host == world.relay;
        STAILQ_INIT(&c->inbox);
        SLIST_INSERT_HEAD(&connections, c, link);
        return c;
}

Connection *connection_dial(sd_event *event, const RelayAddress *address, const ConnectionHandler *handler,
                            void *userdata) {
        Connection *c = connection_new((Host *) event);

        c->handler = handler;
        c->userdata = userdata;
        c->last_heard = steady_now();
        c->peer = connection_new(world.relay);
        c->peer->peer = c;
        post(c->peer, (Packet) { PACKET_CONNECT });
        return c;
}

Connection *connection_accept(sd_event *event, int fd, SSL_CTX *context, const ConnectionHandler *handler,
                              void *userdata) {
        being_accepted->handler = handler;
        being_accepted->userdata = userdata;
        return being_accepted;
}

Connection *connection_close(Connection *c, const Error *error) {
        if (!c)
                return NULL;

        c->handler = NULL;
        fail(c, error ?: &was_cut);
        if (!c->is_dispatching)
                destroy(c);
        return NULL;
}

usec_t connection_last_heard(const Connection *c) {
        return c->last_heard;
}

bool connection_is_flushed(const Connection *c) {
        return STAILQ_EMPTY(&c->peer->inbox);
}

const char *connection_origin(const Connection *c) {
        return c->peer->host->name;
}

void connection_charge(Connection *c, Tally *machine) {
}

void call_charge(Call *call, Tally *machine) {
}

static Call *call_new(Connection *c) {
        Call *call = new0(Call, 1);

        call->connection = c;
        SLIST_INSERT_HEAD(&c->calls, call, link);
        return call;
}

Call *call_start(Connection *c, const CallHeaders *headers, const CallHandler *handler, void *userdata) {
        const char *values[] = { headers->path, headers->authorization, headers->target, headers->call };
        Call *call = call_new(c);

        call->peer = call_new(c->peer);
        call->peer->peer = call;
        for (size_t i = 0; i < ELEMENTSOF(values); i++)
                call->peer->headers[i] = xstrdup(strempty(values[i]));

        call_set_handler(call, handler, userdata);
        transmit(call, PACKET_OPEN, ERROR_NONE, (Bytes) {});
        return call;
}

void call_set_handler(Call *call, const CallHandler *handler, void *userdata) {
        call->handler = handler;
        call->userdata = userdata;
}

Buffer *call_input(Call *call) {
        return &call->input;
}

bool call_input_ended(const Call *call) {
        return call->input_ended;
}

void call_make_urgent(Call *call) {
}

void call_hold_credit(Call *call) {
}

void call_credit(Call *call, size_t n) {
}

void call_lift_window(Call *call) {
}

void call_widen_window(Call *call, size_t size) {
}

void call_forward(Call *call, Buffer *bytes) {
        if (bytes->size > 0 && !call->connection->is_server && one_in(CONGESTION_ODDS))
                call->backlog = STREAM_WINDOW;
        /* A blob's next piece waits until the last has left. */
        if (call->connection->peer->host->role == ROLE_SCRIPT)
                call->backlog += bytes->size;
        if (bytes->size > 0)
                transmit(call, PACKET_DATA, ERROR_NONE, buffer_bytes(bytes));
        buffer_done(bytes);
}

void call_send(Call *call, const void *message) {
        Buffer framed = {};

        frame_pack(&framed, message);
        call_forward(call, &framed);
}

size_t call_backlog(const Call *call) {
        return call->backlog;
}

void call_end_output(Call *call) {
        transmit(call, PACKET_END, ERROR_NONE, (Bytes) {});
}

Call *call_finish(Call *call, const Error *error) {
        if (call) {
                call->handler = NULL;
                transmit(call, PACKET_END, error ? error->code : ERROR_NONE,
                         bytes_from_string(error ? error->message : ""));
        }
        return NULL;
}

Call *call_release(Call *call) {
        return call_finish(call, NULL);
}

Call *call_cancel(Call *call) {
        if (call) {
                call->handler = NULL;
                transmit(call, PACKET_RESET, ERROR_NONE, (Bytes) {});
        }
        return NULL;
}

void network_listen(AcceptHandler handler, void *userdata) {
        accept_handler = handler;
        accept_userdata = userdata;
}

/* What was on its way is lost. */
static void reset(Connection *c) {
        if (c->is_dead)
                return;

        while (!STAILQ_EMPTY(&c->inbox))
                drop_packet(c);
        c->last_due = 0;
        post(c, (Packet) { PACKET_CLOSE });
}

void network_cut(Host *host, bool is_silent) {
        Connection *c;

        SLIST_FOREACH(c, &connections, link) {
                if (c->host != host)
                        continue;

                if (is_silent) {
                        stop_receiving(c);
                        stop_receiving(c->peer);
                } else if (host->is_running) {
                        reset(c);
                        reset(c->peer);
                } else if (!EXCHANGE(c->is_closed, true)) {
                        stop_receiving(c);
                        post(c->peer, (Packet) { PACKET_CLOSE });
                }
        }
}

void network_done(void) {
        Connection *c;

        SLIST_FOREACH(c, &connections, link) {
                flush_outbox(c);
                stop_receiving(c->peer);
        }

        for (; (c = SLIST_FIRST(&connections)); free(c)) {
                SLIST_REMOVE_HEAD(&connections, link);
                free(c->failure);

                for (Call *call; (call = SLIST_FIRST(&c->calls)); free(call)) {
                        SLIST_REMOVE_HEAD(&c->calls, link);
                        buffer_done(&call->input);
                        for (size_t i = 0; i < ELEMENTSOF(call->headers); i++)
                                free(call->headers[i]);
                }
        }
}
