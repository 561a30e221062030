/* Requests and replies of 256 bytes between a hub and nodes, through the relay. Each pair has a connection
 * at either end and one request under way. Prints the figures as JSON. A node's key file has the node's
 * name. */

#include <inttypes.h>
#include <signal.h>

#include "base/parse.h"
#include "load.h"
#include "relay.pb-c.h"

#define USAGE "route-load SECONDS HUB_KEY_FILE NODE_KEY_FILE..."
#define PAIRS_MAX 128
#define PAYLOAD_SIZE 256

typedef struct Pair {
        const char *name;
        Credentials node;
        Connection *to_node, *to_hub;
        usec_t sent;
        bool has_started;
} Pair;

static Credentials hub;
static size_t n_pairs, n_started;
static usec_t started;
/* An array of usec_t. */
static Buffer latencies;

static void ask(Call *call, Pair *p) {
        static const uint8_t payload[PAYLOAD_SIZE];
        Relay__Frame frame = RELAY__FRAME__INIT;

        frame.data = proto_field(BYTES_OF(payload));
        p->sent = clock_now(CLOCK_MONOTONIC);
        call_send(call, &frame);
}

static void on_request(Call *call, void *userdata) {
        call_forward(call, call_input(call));
}

static void on_reply(Call *call, void *userdata) {
        Pair *p = userdata;
        Bytes reply;

        if (frame_peek(buffer_bytes(call_input(call)), KIB, &reply) <= 0)
                return;

        usec_t now = clock_now(CLOCK_MONOTONIC), latency = now - p->sent;

        /* The clock starts once every handshake is over. */
        if (started > 0)
                buffer_append(&latencies, BYTES(&latency, sizeof(latency)));
        else if (!EXCHANGE(p->has_started, true) && ++n_started == n_pairs)
                started = now;

        buffer_done(call_input(call));
        ask(call, p);
}

static void on_session_event(Call *session, void *userdata) {
        static const CallHandler asker = { .on_input = on_reply, .on_close = die_on_error },
                                 echo = { .on_input = on_request, .on_close = die_on_error };
        Pair *p = userdata;

        for (Relay__SessionEvent *event;
             frame_take(call_input(session), KIB, &relay__session_event__descriptor, &event) > 0;
             proto_free(event))
                if (event->kind_case == RELAY__SESSION_EVENT__KIND_WELCOME)
                        ask(call_start(p->to_hub,
                                       &(CallHeaders){ RELAY_METHOD("Dial"), hub.authorization, p->name },
                                       &asker, p),
                            p);
                else if (event->kind_case == RELAY__SESSION_EVENT__KIND_INCOMING) {
                        _cleanup_free_ char *number = xasprintf("%" PRIu64, event->incoming->call);

                        (void) call_start(p->to_node,
                                          &(CallHeaders){ RELAY_METHOD("Accept"), p->node.authorization,
                                                          .call = number },
                                          &echo, p);
                }
}

static void open_session(Connection *connection, const Credentials *machine, const CallHandler *handler,
                         Pair *p) {
        Relay__SessionRequest request = RELAY__SESSION_REQUEST__INIT;
        Relay__Hello hello = RELAY__HELLO__INIT;

        hello.version = RELAY_PROTOCOL_VERSION;
        hello.instance_id = (char *) "load";
        request.kind_case = RELAY__SESSION_REQUEST__KIND_HELLO;
        request.hello = &hello;
        call_send(call_start(connection, &(CallHeaders){ RELAY_METHOD("Connect"), machine->authorization },
                             handler, p),
                  &request);
}

static bool is_welcome;

static void on_hub_event(Call *session, void *userdata) {
        buffer_done(call_input(session));
        is_welcome = true;
}

int main(int argc, char **argv) {
        static const CallHandler of_hub = { .on_input = on_hub_event, .on_close = die_on_error },
                                 of_node = { .on_input = on_session_event, .on_close = die_on_error };
        static Pair pairs[PAIRS_MAX];
        sd_event *event;
        usec_t duration;

        if (argc < 4 || argc - 3 > PAIRS_MAX || parse_duration(argv[1], &duration) < 0 ||
            sd_event_new(&event) < 0)
                die("Usage: " USAGE);

        (void) signal(SIGPIPE, SIG_IGN);
        load_credentials(argv[2], &hub);
        open_session(connection_dial(event, &hub.file.relay, NULL, NULL), &hub, &of_hub, NULL);
        while (!is_welcome)
                (void) sd_event_run(event, USEC_INFINITY);

        STRV_FOREACH(path, argv + 3) {
                Pair *p = &pairs[n_pairs++];

                p->name = basename(*path);
                load_credentials(*path, &p->node);
                p->to_node = connection_dial(event, &hub.file.relay, NULL, NULL);
                p->to_hub = connection_dial(event, &hub.file.relay, NULL, NULL);
                open_session(p->to_node, &p->node, &of_node, p);
        }

        while (started == 0 || clock_now(CLOCK_MONOTONIC) < started + duration)
                (void) sd_event_run(event, USEC_INFINITY);
        report_latencies("replies", &latencies, started);
        return EXIT_SUCCESS;
}
