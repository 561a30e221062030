/* The socket and TLS code, which is the same for every server. */

#include <sys/socket.h>

#include "route-load.h"

#define RECORD_SIZE (16 * KIB)
#define WRITE_SIZE_MAX (7 * RECORD_SIZE)

static bool takes_greeting(End *end) {
        char greeting[4 * KIB];
        ssize_t n = recv(end->wire.watch.fd, greeting, sizeof(greeting), 0);

        return n > 0 && greeting[n - 1] == '\n';
}

static void receive(End *end) {
        int n = 0;

        while ((wire_has_input(&end->wire) || SSL_in_before(end->ssl)) &&
               (n = SSL_read(end->ssl, buffer_reserve(&end->input, RECORD_SIZE), RECORD_SIZE)) > 0) {
                end->input.size += n;
                end->parse(end);
        }
        if (n < 0 ? !SSL_want_read(end->ssl) : end->wire.watch.has_hung_up)
                die("The server has hung up.");
}

static void transmit(End *end) {
        while (wire_flush(&end->wire) > 0 && SSL_is_init_finished(end->ssl)) {
                if (end->output.size == 0 && end->refill)
                        end->refill(end);
                if (end->output.size == 0)
                        return;
                buffer_consume(&end->output, SSL_write(end->ssl, buffer_bytes(&end->output).data,
                                                       (int) MIN(end->output.size, WRITE_SIZE_MAX)));
        }
}

static void on_turn(void *userdata) {
        End *end = userdata;

        if (end->awaits_greeting && !takes_greeting(end))
                return;

        end->awaits_greeting = false;
        receive(end);
        transmit(end);
}

static void on_connected(int fd, const Error *error, void *userdata) {
        End *end = userdata;

        die_on_error(error, NULL);
        end->connector = connector_free(end->connector);
        if (wire_attach_socket(&end->wire, fd) < 0)
                die("Cannot watch a socket.");
}

void end_connect(End *end, sd_event *event, uint16_t port) {
        static SSL_CTX *context;

        context = context ?: tls_context_new();
        end->ssl = must(SSL_new(context));
        SSL_set_connect_state(end->ssl);
        wire_init(&end->wire, event, end->ssl, on_turn, end);
        end->wire.reads_far_ahead = true;
        watch_set_urgent(&end->wire.watch, true);
        end->connector = connector_new(event, "127.0.0.1", port, on_connected, end);
}
