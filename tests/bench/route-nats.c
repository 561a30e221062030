/* Each end of a pair subscribes to a subject of its own, load.PAIR.SIDE. With JetStream a stream takes the
 * answerer's subject, and its acknowledgement is the answer. */

#include "base/parse.h"
#include "route-load.h"

typedef struct Client {
        End end;
        /* The message that it sends, as often as it has ever sent it at once. */
        Buffer messages;
        size_t message_size;
        bool is_subscribed;
} Client;

static uint64_t port;
static Bytes payload;

static void publish(End *end, size_t n_messages) {
        Client *c = (Client *) end;
        size_t size = n_messages * c->message_size;

        while (c->messages.size < size) {
                (void) buffer_reserve(&c->messages, c->message_size);
                buffer_append(&c->messages, BYTES(c->messages.memory, c->message_size));
        }
        buffer_append(&end->output, BYTES(c->messages.memory, size));
        watch_wake(&end->wire.watch);
}

static void take_line(End *end, const char *line) {
        const Client *other = (Client *) end->pair->ends[!end->side];

        if (startswith(line, "-ERR"))
                die("NATS has sent an error.");
        if (startswith(line, "PING"))
                buffer_printf(&end->output, "PONG\r\n");
        if (startswith(line, "PONG") && !EXCHANGE(((Client *) end)->is_subscribed, true) &&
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

static void open_end(sd_event *event, Pair *p, Side side, bool wants_acknowledgement) {
        Client *client = new0(Client, 1);
        End *end = p->ends[side] = &client->end;

        *end = (End) { p, side, parse, .awaits_greeting = true };
        buffer_printf(&end->output,
                      "CONNECT {\"verbose\":false,\"pedantic\":false}\r\nSUB load.%zu.%d 1\r\nPING\r\n",
                      p->number, side);
        buffer_printf(&client->messages, "PUB load.%zu.%d ", p->number, !side);
        if (wants_acknowledgement)
                buffer_printf(&client->messages, "load.%zu.%d ", p->number, side);
        buffer_printf(&client->messages, "%zu\r\n", payload.size);
        buffer_append(&client->messages, payload);
        buffer_printf(&client->messages, "\r\n");
        client->message_size = client->messages.size;
        end_connect(end, event, port);
}

static void open_pair(sd_event *event, Pair *p, bool has_asker) {
        open_end(event, p, ANSWERER, false);
        if (has_asker)
                open_end(event, p, ASKER, false);
}

static void open_producer(sd_event *event, Pair *p, bool has_asker) {
        open_end(event, p, ASKER, true);
}

static void start(sd_event *event, const char *argument, Bytes each) {
        payload = each;
        if (parse_unsigned(argument, 1, UINT16_MAX, &port) < 0)
                die("That is no port.");
}

const Server nats_server = { start, open_pair, publish };
const Server jetstream_server = { start, open_producer, publish };
