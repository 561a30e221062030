/* Each end of a pair subscribes to a subject of its own. It has the same socket code as a relay's client. */

#include <sys/socket.h>

#include "base/parse.h"
#include "net/connector.h"
#include "net/wire.h"
#include "route-load.h"

typedef struct End {
        Pair *pair;
        Side side;
        Connector *connector;
        SSL *ssl;
        Wire wire;
        /* Every message that it sends has the same head. */
        Buffer head, input, output;
        /* Its greeting comes before TLS. */
        bool is_greeted, is_subscribed;
} End;

static SSL_CTX *context;
static uint64_t port;

static void publish(Pair *p, Side from, Bytes payload, size_t n_copies) {
        End *end = p->ends[from];

        if (end->head.size == 0)
                buffer_printf(&end->head, "PUB %zu.%d %zu\r\n", p->number, !from, payload.size);

        Bytes line = buffer_bytes(&end->head);

        (void) buffer_reserve(&end->output, n_copies * (line.size + payload.size + 2));
        while (n_copies-- > 0) {
                buffer_append(&end->output, line);
                buffer_append(&end->output, payload);
                buffer_append(&end->output, BYTES("\r\n", 2));
        }
        watch_wake(&end->wire.watch);
}

static void take_line(End *end, const char *line) {
        const End *other = end->pair->ends[!end->side];

        if (startswith(line, "-ERR"))
                die("NATS has sent an error.");
        if (startswith(line, "PING"))
                buffer_printf(&end->output, "PONG\r\n");
        if (startswith(line, "PONG") && !EXCHANGE(end->is_subscribed, true) &&
            (!other || other->is_subscribed))
                pair_ready(end->pair);
}

static void parse(End *end) {
        size_t n_messages = 0;

        for (const char *line, *stop;
             (stop = memchr(line = (char *) buffer_bytes(&end->input).data, '\n', end->input.size));) {
                size_t size = stop + 1 - line;

                if (line[0] != 'M')
                        take_line(end, line);
                else if ((size += strtoul(memrchr(line, ' ', size), NULL, 10) + 2) > end->input.size)
                        break;
                else
                        n_messages++;
                buffer_consume(&end->input, size);
        }
        pair_received(end->pair, end->side, n_messages);
}

static bool takes_greeting(End *end) {
        char greeting[4 * KIB];
        ssize_t n = recv(end->wire.watch.fd, greeting, sizeof(greeting), 0);

        return end->is_greeted = n > 0 && greeting[n - 1] == '\n';
}

static void on_turn(void *userdata) {
        End *end = userdata;
        int n = 0;

        if (!end->is_greeted && !takes_greeting(end))
                return;

        while ((wire_has_input(&end->wire) || SSL_in_before(end->ssl)) &&
               (n = SSL_read(end->ssl, buffer_reserve(&end->input, 16 * KIB), 16 * KIB)) > 0) {
                end->input.size += n;
                parse(end);
        }
        if (n < 0 ? !SSL_want_read(end->ssl) : end->wire.watch.has_hung_up)
                die("NATS has hung up.");

        while (wire_flush(&end->wire) > 0 && end->output.size > 0 && SSL_is_init_finished(end->ssl))
                buffer_consume(&end->output, SSL_write(end->ssl, buffer_bytes(&end->output).data,
                                                       (int) MIN(end->output.size, 112 * KIB)));
}

static void on_connected(int fd, const Error *error, void *userdata) {
        End *end = userdata;

        die_on_error(error, NULL);
        end->connector = connector_free(end->connector);
        if (wire_attach_socket(&end->wire, fd) < 0)
                die("Cannot watch a socket.");
}

static void open_end(sd_event *event, Pair *p, Side side) {
        End *end = p->ends[side] = new0(End, 1);

        *end = (End) { p, side, .ssl = must(SSL_new(context)) };
        SSL_set_connect_state(end->ssl);
        wire_init(&end->wire, event, end->ssl, on_turn, end);
        end->wire.reads_far_ahead = true;
        watch_set_urgent(&end->wire.watch, true);
        buffer_printf(&end->output,
                      "CONNECT {\"verbose\":false,\"pedantic\":false}\r\nSUB %zu.%d 1\r\nPING\r\n",
                      p->number, side);
        end->connector = connector_new(event, "127.0.0.1", port, on_connected, end);
}

static void open_pair(sd_event *event, Pair *p, bool has_asker) {
        open_end(event, p, ANSWERER);
        if (has_asker)
                open_end(event, p, ASKER);
}

static void start(sd_event *event, const char *argument) {
        context = tls_context_new();
        if (parse_unsigned(argument, 1, UINT16_MAX, &port) < 0)
                die("That is no port.");
}

const Server nats_server = { start, open_pair, publish };
