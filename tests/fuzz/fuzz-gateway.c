/* HTTP/1.1 requests. However they are cut into pieces, they give the same calls, bodies and answers. */

#include <sys/socket.h>

#include "fuzz.h"
#include "unplugged.h"

static Buffer story;
static unsigned n_open;

static void on_input(Call *call, void *userdata) {
        if (!call_input_ended(call))
                return;

        buffer_append(&story, buffer_bytes(call_input(call)));
        call_respond(call, 200, (const char *[]) { NULL });
        call_forward(call, call_input(call));
        call_finish(call, NULL);
        n_open--;
}

static void on_close(const Error *error, void *userdata) {
        assert(error && n_open > 0);
        n_open--;
}

static void on_request(Call *call, const CallHeaders *headers, void *userdata) {
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };

        assert(headers->path[0] == '/' && !strpbrk(headers->path, " \r\n") && !isempty(headers->method));
        assert(!call_header(headers, "content-length") || !call_header(headers, "transfer-encoding"));
        assert(!memchr(headers->fields.data, '\n', headers->fields.size));
        call_set_handler(call, &handler, NULL);
        n_open++;
}

static void settle(Connection *c) {
        do {
                while (!TAILQ_EMPTY(&c->ready))
                        call_dispatch(TAILQ_FIRST(&c->ready));
                buffer_done(&c->unsent);
                gateway_send(c->gateway);
        } while (!TAILQ_EMPTY(&c->ready));
}

static Buffer converse(Bytes input, size_t step) {
        static const ConnectionHandler handler = { .on_request = on_request };
        static SSL_CTX *context;

        context = context ?: tls_server_context_new();
        Connection *c = connection_accept(unplugged_event(), socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                                          context, &handler, NULL);
        Tally *account = tally_new(NULL), *machine = tally_new(account);

        connection_charge(c, machine);
        c->gateway = gateway_new(c);
        for (size_t at = 0; at < input.size && gateway_wants_input(c->gateway); at += step) {
                gateway_receive(c->gateway, bytes_head(bytes_skip(input, at), step));
                settle(c);
        }

        buffer_printf(&story, "%d", gateway_state(c->gateway) == GATEWAY_OPEN);
        connection_close(c, NULL);
        tally_unref(machine);
        tally_unref(account);
        assert(n_open == 0);
        return EXCHANGE(story, (Buffer) {});
}

/* The first byte is the size of the pieces. */
void fuzz(Bytes input) {
        if (input.size == 0)
                return;

        _cleanup_buffer_ Buffer whole = converse(bytes_skip(input, 1), input.size),
                                pieces = converse(bytes_skip(input, 1), input.data[0] + 1);

        assert(whole.size == pieces.size && memcmp(whole.memory, pieces.memory, whole.size) == 0);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("\x03GET /healthz?a HTTP/1.1\r\nHost: relay\r\nEmpty:\r\nConnection: close\r\n\r\n");
        fuzz_add_text("zHEAD https://relay/ HTTP/1.0\r\n\r\n");
        fuzz_add_text("zPOST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n");
        fuzz_add_text(
                "\x01PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nhi"
                "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nho\r\n0\r\nLate: 1\r\n\r\n");
}
