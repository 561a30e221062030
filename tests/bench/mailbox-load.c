/* Appends to mailboxes as fast as the relay answers, and prints the figures as JSON. Each producer has a
 * mailbox and one append under way, and acknowledges as a reader would, so that the mailbox never fills.
 * It stops after SECONDS, or on SIGTERM. MODE is one of:
 *
 *   stream   on AppendStream
 *   call     with a call to Append for each
 *   repeat   like stream, but with one idempotency key. Nothing is stored, so this shows how much more the
 *            generator could send. */

#include <signal.h>
#include <stdio.h>

#include "base/parse.h"
#include "load.h"
#include "mailbox.pb-c.h"

#define USAGE "mailbox-load KEY_FILE MODE PRODUCERS CONNECTIONS PAYLOAD_SIZE SECONDS"
#define RPC(name) "/nfltr.mailbox.v1.Mailboxes/" name
#define UNACKED_MAX 200

typedef struct Load {
        Credentials credentials;
        bool is_streaming;
        uint64_t n_producers, n_started, ack_interval;
        usec_t started;
        /* An array of usec_t. */
        Buffer latencies;
} Load;

typedef struct Producer {
        Load *load;
        Connection *connection;
        Call *stream;
        char mailbox[32];
        /* Framed. */
        Buffer request;
        uint64_t n_answered;
        usec_t sent;
} Producer;

static volatile sig_atomic_t is_over;

static void ignore_input(Call *call, void *userdata) {
        buffer_done(call_input(call));
}

static Call *start(Producer *p, const char *path, const CallHandler *handler) {
        return call_start(p->connection, &(CallHeaders) { path, p->load->credentials.authorization },
                          handler, p);
}

static void acknowledge(Producer *p, uint64_t seq) {
        static const CallHandler handler = { .on_input = ignore_input, .on_close = die_on_error };
        Mailbox__AckRequest request = MAILBOX__ACK_REQUEST__INIT;
        Call *call = start(p, RPC("Ack"), &handler);

        request.mailbox = p->mailbox;
        request.through_seq = seq;
        call_send(call, &request);
        call_end_output(call);
}

static void on_answer(Call *call, void *userdata);

static void append(Producer *p) {
        static const CallHandler handler = { .on_input = on_answer, .on_close = die_on_error };
        _cleanup_buffer_ Buffer copy = {};

        if (p->load->is_streaming && !p->stream)
                p->stream = start(p, RPC("AppendStream"), &handler);

        Call *call = p->stream ?: start(p, RPC("Append"), &handler);

        p->sent = clock_now(CLOCK_MONOTONIC);
        buffer_append(&copy, buffer_bytes(&p->request));
        call_forward(call, &copy);
        if (!p->stream)
                call_end_output(call);
}

static void on_answer(Call *call, void *userdata) {
        _cleanup_proto_ Mailbox__AppendResponse *response = NULL;
        Producer *p = userdata;
        Load *load = p->load;

        if (frame_take(call_input(call), 4 * KIB, &mailbox__append_response__descriptor, &response) <= 0)
                return;
        if (response->outcome_case == MAILBOX__APPEND_RESPONSE__OUTCOME_REFUSAL)
                die(response->refusal->message);

        usec_t now = clock_now(CLOCK_MONOTONIC), latency = now - p->sent;

        /* The clock starts once every handshake is over. */
        if (load->started > 0)
                buffer_append(&load->latencies, BYTES(&latency, sizeof(latency)));
        else if (p->n_answered == 0 && ++load->n_started == load->n_producers)
                load->started = now;

        if (p->n_answered++ % load->ack_interval == 0)
                acknowledge(p, response->seq);
        append(p);
}

static void on_signal(int number) {
        is_over = true;
}

int main(int argc, char **argv) {
        Mailbox__AppendRequest request = MAILBOX__APPEND_REQUEST__INIT;
        uint64_t n_connections, size;
        static uint8_t payload[MIB];
        static Producer producers[256];
        static Load load;
        sd_event *event;
        usec_t duration;

        if (argc != 7 || !(streq(argv[2], "stream") || streq(argv[2], "call") || streq(argv[2], "repeat")) ||
            parse_unsigned(argv[3], 1, ELEMENTSOF(producers), &load.n_producers) < 0 ||
            parse_unsigned(argv[4], 1, load.n_producers, &n_connections) < 0 ||
            parse_unsigned(argv[5], 1, sizeof(payload), &size) < 0 || parse_duration(argv[6], &duration) < 0)
                die("Usage: " USAGE);
        if (sd_event_new(&event) < 0)
                die("Cannot make an event loop.");

        (void) signal(SIGPIPE, SIG_IGN);
        (void) signal(SIGTERM, on_signal);
        load_credentials(argv[1], &load.credentials);
        load.is_streaming = !streq(argv[2], "call");
        load.ack_interval = MAX(MIN(MIN(2 * MIB, 16 * MIB / load.n_producers) / size, UNACKED_MAX), 1U);
        request.payload = proto_field(BYTES(payload, size));
        request.idempotency_key = (char *) (streq(argv[2], "repeat") ? "same" : "");

        for (size_t i = 0; i < load.n_producers; i++) {
                Producer *p = &producers[i];

                p->load = &load;
                p->connection = i < n_connections ?
                                        connection_dial(event, &load.credentials.file.relay, NULL, NULL) :
                                        producers[i - n_connections].connection;
                snprintf(p->mailbox, sizeof(p->mailbox), "load-%zu", i);
                request.mailbox = p->mailbox;
                frame_pack(&p->request, &request);
                append(p);
        }

        while (!is_over && (load.started == 0 || clock_now(CLOCK_MONOTONIC) < load.started + duration))
                (void) sd_event_run(event, USEC_INFINITY);
        report_latencies("appends", &load.latencies, load.started);
        return EXIT_SUCCESS;
}
