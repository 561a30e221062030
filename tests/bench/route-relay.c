/* A pair is a hub's stream to a node. KEYS is a directory with the key files hub, node0, node1 and so on. */

#include <inttypes.h>

#include "relay.pb-c.h"
#include "route-load.h"

typedef struct End {
        Pair *pair;
        Side side;
        Credentials credentials;
        Connection *connection;
        Call *call;
} End;

static const char *directory;
static End hub;
static bool is_welcome;

static void send_frames(Pair *p, Side from, Bytes payload, size_t n_copies) {
        static Buffer one;
        Relay__Frame frame = RELAY__FRAME__INIT;
        Buffer all = {};

        frame.data = proto_field(payload);
        if (one.size == 0)
                frame_pack(&one, &frame);

        (void) buffer_reserve(&all, n_copies * one.size);
        while (n_copies-- > 0)
                buffer_append(&all, buffer_bytes(&one));
        call_forward(((End *) p->ends[from])->call, &all);
}

static void on_frames(Call *call, void *userdata) {
        End *end = userdata;
        size_t n = 0;

        for (Bytes message; frame_peek(buffer_bytes(call_input(call)), MIB, &message) > 0; n++)
                buffer_consume(call_input(call), FRAME_PREFIX_SIZE + message.size);
        pair_received(end->pair, end->side, n);
}

static void start_stream(End *end, CallHeaders headers) {
        static const CallHandler handler = { .on_input = on_frames, .on_close = die_on_error };

        headers.authorization = end->credentials.authorization;
        end->call = call_start(end->connection, &headers, &handler, end);
}

static void on_node_event(Call *session, void *userdata) {
        End *node = userdata, *asker = node->pair->ends[ASKER];

        for (Relay__SessionEvent *event;
             frame_take(call_input(session), KIB, &relay__session_event__descriptor, &event) > 0;
             proto_free(event))
                if (event->kind_case == RELAY__SESSION_EVENT__KIND_WELCOME) {
                        if (asker)
                                start_stream(asker, (CallHeaders) { RELAY_METHOD("Dial"),
                                                                    .target = event->welcome->name });
                        pair_ready(node->pair);
                } else if (event->kind_case == RELAY__SESSION_EVENT__KIND_INCOMING) {
                        _cleanup_free_ char *number = xasprintf("%" PRIu64, event->incoming->call);

                        start_stream(node, (CallHeaders) { RELAY_METHOD("Accept"), .call = number });
                }
}

static void on_hub_event(Call *session, void *userdata) {
        buffer_done(call_input(session));
        is_welcome = true;
}

static void connect_as(sd_event *event, End *end, const char *name) {
        _cleanup_free_ char *path = xasprintf("%s/%s", directory, name);

        load_credentials(path, &end->credentials);
        end->connection = connection_dial(event, &end->credentials.file.relay, NULL, NULL);
}

static void open_session(End *end, const CallHandler *handler) {
        Relay__SessionRequest request = RELAY__SESSION_REQUEST__INIT;
        Relay__Hello hello = RELAY__HELLO__INIT;

        hello.version = RELAY_PROTOCOL_VERSION;
        hello.instance_id = (char *) "load";
        request.kind_case = RELAY__SESSION_REQUEST__KIND_HELLO;
        request.hello = &hello;
        call_send(call_start(end->connection,
                             &(CallHeaders) { RELAY_METHOD("Connect"), end->credentials.authorization },
                             handler, end),
                  &request);
}

static void start(sd_event *event, const char *keys) {
        static const CallHandler handler = { .on_input = on_hub_event, .on_close = die_on_error };

        directory = keys;
        connect_as(event, &hub, "hub");
        open_session(&hub, &handler);
        while (!is_welcome)
                (void) sd_event_run(event, USEC_INFINITY);
}

static End *end_new(sd_event *event, Pair *p, Side side, const char *name) {
        End *end = p->ends[side] = new0(End, 1);

        *end = (End) { p, side };
        connect_as(event, end, name);
        return end;
}

static void open_pair(sd_event *event, Pair *p, bool has_asker) {
        static const CallHandler handler = { .on_input = on_node_event, .on_close = die_on_error };
        _cleanup_free_ char *name = xasprintf("node%zu", p->number);

        open_session(end_new(event, p, ANSWERER, name), &handler);
        if (has_asker)
                (void) end_new(event, p, ASKER, "hub");
}

const Server relay_server = { start, open_pair, send_frames };
