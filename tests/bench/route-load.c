/* The same work for a relay and for NATS. Prints the figures as JSON.
 *
 *   stream   each pair sends one way, with IN_FLIGHT bytes under way
 *   ask      each pair has one request under way
 *   hold     each pair asks once; then the connections stay until standard input ends
 *   arrive   only the answerers connect */

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/parse.h"
#include "route-load.h"

#define USAGE "route-load relay|nats|jetstream KEYS|PORT stream|ask|hold|arrive PAIRS SIZE SECONDS"
/* One process plays every client. With more handshakes under way it would be too slow for all of them. */
#define OPENING_MAX 500
#define IN_FLIGHT (512 * KIB)

static const Server *server;
static const char *mode;
static uint64_t payload_size, n_pairs, n_started, n_messages;
static usec_t started;
/* An array of usec_t. */
static Buffer latencies;

static void note_start(Pair *p) {
        if (!EXCHANGE(p->has_started, true) && ++n_started == n_pairs)
                started = clock_now(CLOCK_MONOTONIC);
}

static void ask(Pair *p) {
        p->sent = clock_now(CLOCK_MONOTONIC);
        server->send(p->ends[ASKER], 1);
}

void pair_ready(Pair *p) {
        if (streq(mode, "arrive"))
                note_start(p);
        else if (streq(mode, "stream"))
                server->send(p->ends[ASKER], IN_FLIGHT / payload_size);
        else
                ask(p);
}

void pair_received(Pair *p, Side at, size_t n) {
        if (n == 0)
                return;
        if (at == ANSWERER && !streq(mode, "stream"))
                return server->send(p->ends[ANSWERER], n);

        /* The clock starts once every handshake is over. */
        n_messages += started > 0 ? n : 0;
        note_start(p);
        if (at == ANSWERER)
                return server->send(p->ends[ASKER], n);

        usec_t latency = clock_now(CLOCK_MONOTONIC) - p->sent;

        if (n_messages > 0)
                buffer_append(&latencies, BYTES(&latency, sizeof(latency)));
        if (streq(mode, "ask"))
                ask(p);
}

int main(int argc, char **argv) {
        static const uint8_t zeros[64 * KIB];
        struct rlimit files;
        sd_event *event;
        usec_t duration;

        if (argc != 7 || parse_unsigned(argv[4], 1, 100000, &n_pairs) < 0 ||
            parse_unsigned(argv[5], 1, sizeof(zeros), &payload_size) < 0 ||
            parse_duration(argv[6], &duration) < 0 || sd_event_new(&event) < 0 ||
            getrlimit(RLIMIT_NOFILE, &files) < 0)
                die("Usage: " USAGE);

        (void) setrlimit(RLIMIT_NOFILE, &(struct rlimit) { files.rlim_max, files.rlim_max });
        (void) signal(SIGPIPE, SIG_IGN);
        server = streq(argv[1], "relay") ? &relay_server :
                 streq(argv[1], "nats")  ? &nats_server :
                                           &jetstream_server;
        mode = argv[3];
        server->start(event, argv[2], BYTES(zeros, payload_size));

        usec_t opened = clock_now(CLOCK_MONOTONIC);

        for (size_t i = 0; i < n_pairs; i++) {
                Pair *p = new0(Pair, 1);

                p->number = i;
                server->open(event, p, !streq(mode, "arrive"));
                while (i >= n_started + OPENING_MAX)
                        (void) sd_event_run(event, USEC_INFINITY);
        }
        while (started == 0)
                (void) sd_event_run(event, USEC_INFINITY);

        if (streq(mode, "hold") || streq(mode, "arrive")) {
                report_count("pairs", n_pairs, &latencies, opened);
                return fflush(stdout) != 0 || getchar() != EOF;
        }

        /* So that whoever counts CPU time can leave the handshakes out. */
        if (puts("") < 0 || fflush(stdout) != 0)
                die("Cannot write.");
        while (clock_now(CLOCK_MONOTONIC) < started + duration)
                (void) sd_event_run(event, USEC_INFINITY);
        report_count("messages", n_messages, &latencies, started);
        return EXIT_SUCCESS;
}
