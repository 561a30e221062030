/* A pair is a hub's stream to a node. KEYS is a directory with the key files hub, node0, node1 and so on.
 *
 * It has just enough of HTTP/2 for that. With the daemons' own client it would do all that the relay does,
 * and be the slower of the two. */

#include <endian.h>
#include <inttypes.h>
#include <nghttp2/nghttp2.h>

#include "relay.pb-c.h"
#include "route-load.h"

#define FRAME_SIZE_MAX (16 * KIB)
#define BATCH_SIZE (7 * FRAME_SIZE_MAX)
#define CONNECTION_WINDOW (16 * MIB)
#define SESSION_STREAM 1

typedef struct __attribute__((packed)) Head {
        /* The payload's size, then a byte of type. */
        uint32_t size_and_type;
        uint8_t flags;
        uint32_t stream;
} Head;

/* Flow control of the connection, or of the pair's stream. */
typedef struct Window {
        int64_t n_allowed;
        size_t n_uncredited;
} Window;

typedef struct Client {
        End end;
        Credentials credentials;
        Buffer session_input;

        /* The pair's. */
        uint32_t stream;
        Window windows[2];
        size_t n_sent, n_wanted, n_received;
} Client;

static const char *directory;
/* One message over and over, so that a frame's payload can start at any byte of the first. */
static Buffer messages;
static size_t message_size;
static bool is_welcome;

static void put_frame(Client *c, nghttp2_frame_type type, uint8_t flags, uint32_t stream, Bytes payload) {
        Head head = { htobe32(payload.size << 8 | type), flags, htobe32(stream) };

        buffer_append(&c->end.output, BYTES(&head, sizeof(head)));
        buffer_append(&c->end.output, payload);
}

static void put_credit(Client *c, uint32_t stream, size_t size) {
        put_frame(c, NGHTTP2_WINDOW_UPDATE, 0, stream, BYTES(&(uint32_t) { htobe32(size) }, 4));
}

static void put_call(Client *c, uint32_t stream, const char *path, const char *name, const char *value) {
        /* clang-format off */
        const char *const fields[] = {
                ":method", "POST",
                ":scheme", "https",
                ":authority", "relay",
                ":path", path,
                "content-type", "application/grpc",
                "authorization", c->credentials.authorization,
                name, value,
                NULL,
        };
        /* clang-format on */
        _cleanup_buffer_ Buffer block = {};

        /* HPACK's literals, of under 127 bytes each. */
        for (const char *const *f = fields; *f; f += 2)
                buffer_printf(&block, "%c%c%s%c%s", 0, (int) strlen(f[0]), f[0], (int) strlen(f[1]), f[1]);
        put_frame(c, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, buffer_bytes(&block));
        watch_wake(&c->end.wire.watch);
}

static void refill(End *end) {
        Client *c = (Client *) end;
        int64_t n_allowed = MIN(c->windows[0].n_allowed, c->windows[1].n_allowed);
        size_t n_left = MIN(c->n_wanted - c->n_sent, (size_t) MAX(n_allowed, 0));

        if (n_left > 0)
                (void) buffer_reserve(&end->output, MIN(2 * n_left, BATCH_SIZE));
        while (n_left > 0 && end->output.size < BATCH_SIZE) {
                /* A frame fills a record of TLS. */
                size_t n = MIN(n_left, FRAME_SIZE_MAX - sizeof(Head));

                put_frame(c, NGHTTP2_DATA, 0, c->stream,
                          BYTES(messages.memory + c->n_sent % message_size, n));
                c->windows[0].n_allowed -= (int64_t) n;
                c->windows[1].n_allowed -= (int64_t) n;
                c->n_sent += n;
                n_left -= n;
        }
}

static void send_messages(End *end, size_t n_messages) {
        ((Client *) end)->n_wanted += n_messages * message_size;
        watch_wake(&end->wire.watch);
}

static uint32_t read_number(const uint8_t *bytes) {
        uint32_t number;

        memcpy(&number, bytes, sizeof(number));
        return be32toh(number);
}

/* Checks each prefix that no frame's end divides, and returns how many messages have ended. */
static size_t count_messages(Client *c, Bytes data) {
        size_t offset = c->n_received % message_size;

        for (size_t i = (message_size - offset) % message_size; i + FRAME_PREFIX_SIZE <= data.size;
             i += message_size)
                if (memcmp(data.data + i, messages.memory, FRAME_PREFIX_SIZE) != 0)
                        die("A message has another size than was sent.");
        c->n_received += data.size;
        return (offset + data.size) / message_size;
}

static void take_messages(Client *c, Bytes data) {
        if ((c->windows[0].n_uncredited += data.size) >= CONNECTION_WINDOW / 2)
                put_credit(c, 0, EXCHANGE(c->windows[0].n_uncredited, 0));
        if ((c->windows[1].n_uncredited += data.size) >= STREAM_WINDOW / 2)
                put_credit(c, c->stream, EXCHANGE(c->windows[1].n_uncredited, 0));
        pair_received(c->end.pair, c->end.side, count_messages(c, data));
}

static void take_event(Client *c, const Relay__SessionEvent *event) {
        Pair *p = c->end.pair;

        if (!p)
                is_welcome = true;
        else if (event->kind_case == RELAY__SESSION_EVENT__KIND_WELCOME) {
                Client *asker = (Client *) p->ends[ASKER];

                if (asker)
                        put_call(asker, asker->stream = 1, RELAY_METHOD("Dial"), "nfltr-target",
                                 event->welcome->name);
                pair_ready(p);
        } else if (event->kind_case == RELAY__SESSION_EVENT__KIND_INCOMING) {
                _cleanup_free_ char *number = xasprintf("%" PRIu64, event->incoming->call);

                put_call(c, c->stream = SESSION_STREAM + 2, RELAY_METHOD("Accept"), "nfltr-call", number);
        }
}

static void take_events(Client *c, Bytes data) {
        buffer_append(&c->session_input, data);
        for (Relay__SessionEvent *event;
             frame_take(&c->session_input, MIB, &relay__session_event__descriptor, &event) > 0;
             proto_free(event))
                take_event(c, event);
}

static void take_settings(Client *c, Bytes settings) {
        for (size_t i = 0; i < settings.size; i += 6)
                if (settings.data[i + 1] == NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE)
                        c->windows[1].n_allowed +=
                                (int64_t) read_number(settings.data + i + 2) - NGHTTP2_INITIAL_WINDOW_SIZE;
        put_frame(c, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, (Bytes) {});
}

static void take_frame(Client *c, nghttp2_frame_type type, uint8_t flags, uint32_t stream, Bytes payload) {
        if (type == NGHTTP2_RST_STREAM || type == NGHTTP2_GOAWAY ||
            (stream != 0 && flags & NGHTTP2_FLAG_END_STREAM))
                die("The relay has ended a call.");

        if (type == NGHTTP2_DATA)
                (stream == c->stream ? take_messages : take_events)(c, payload);
        else if (type == NGHTTP2_WINDOW_UPDATE && (stream == 0 || stream == c->stream))
                c->windows[stream != 0].n_allowed += read_number(payload.data);
        else if (type == NGHTTP2_SETTINGS && !(flags & NGHTTP2_FLAG_ACK))
                take_settings(c, payload);
}

static void parse(End *end) {
        while (end->input.size >= sizeof(Head)) {
                const Head *head = (const Head *) buffer_bytes(&end->input).data;
                uint32_t first = be32toh(head->size_and_type), size = first >> 8;

                if (end->input.size < sizeof(Head) + size)
                        return;
                take_frame((Client *) end, first & 0xff, head->flags, be32toh(head->stream),
                           BYTES(head + 1, size));
                buffer_consume(&end->input, sizeof(Head) + size);
        }
}

static Client *client_new(sd_event *event, Pair *p, Side side, const char *name) {
        _cleanup_free_ char *path = xasprintf("%s/%s", directory, name);
        const struct __attribute__((packed)) {
                uint16_t id;
                uint32_t value;
        } setting = { htobe16(NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE), htobe32(STREAM_WINDOW) };
        Client *c = new0(Client, 1);

        c->end = (End) { p, side, parse, refill };
        c->windows[0].n_allowed = c->windows[1].n_allowed = NGHTTP2_INITIAL_WINDOW_SIZE;
        load_credentials(path, &c->credentials);

        buffer_printf(&c->end.output, NGHTTP2_CLIENT_MAGIC);
        put_frame(c, NGHTTP2_SETTINGS, 0, 0, BYTES(&setting, sizeof(setting)));
        put_credit(c, 0, CONNECTION_WINDOW);
        end_connect(&c->end, event, c->credentials.file.relay.port);
        return c;
}

static End *with_session(Client *c) {
        Relay__SessionRequest request = RELAY__SESSION_REQUEST__INIT;
        Relay__Hello hello = RELAY__HELLO__INIT;
        _cleanup_buffer_ Buffer message = {};

        hello.version = RELAY_PROTOCOL_VERSION;
        hello.instance_id = (char *) "load";
        request.kind_case = RELAY__SESSION_REQUEST__KIND_HELLO;
        request.hello = &hello;
        frame_pack(&message, &request);

        put_call(c, SESSION_STREAM, RELAY_METHOD("Connect"), NULL, NULL);
        put_frame(c, NGHTTP2_DATA, 0, SESSION_STREAM, buffer_bytes(&message));
        c->windows[0].n_allowed -= (int64_t) message.size;
        return &c->end;
}

static void start(sd_event *event, const char *keys, Bytes payload) {
        Relay__Frame frame = RELAY__FRAME__INIT;

        frame.data = proto_field(payload);
        frame_pack(&messages, &frame);
        message_size = messages.size;
        while (messages.size < message_size + FRAME_SIZE_MAX)
                frame_pack(&messages, &frame);

        directory = keys;
        (void) with_session(client_new(event, NULL, ASKER, "hub"));
        while (!is_welcome)
                (void) sd_event_run(event, USEC_INFINITY);
}

static void open_pair(sd_event *event, Pair *p, bool has_asker) {
        _cleanup_free_ char *name = xasprintf("node%zu", p->number);

        p->ends[ANSWERER] = with_session(client_new(event, p, ANSWERER, name));
        if (has_asker)
                p->ends[ASKER] = &client_new(event, p, ASKER, "hub")->end;
}

const Server relay_server = { start, open_pair, send_messages };
