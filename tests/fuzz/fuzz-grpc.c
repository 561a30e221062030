/* HTTP/2 frames, headers and statuses, at either end of a connection. */

#include <sys/socket.h>

#include "base/text.h"
#include "fuzz.h"
#include "unplugged.h"

static unsigned n_open;
static bool may_succeed;

static void echo(Call *call, void *userdata) {
        call_forward(call, call_input(call));
        if (call_input_ended(call)) {
                call_finish(call, &(Error) { ERROR_NOT_FOUND, "100% gone" });
                n_open--;
        }
}

static void drop(Call *call, void *userdata) {
        buffer_done(call_input(call));
}

static void on_close(const Error *error, void *userdata) {
        assert(n_open > 0);
        n_open--;
        assert(error ? error->code != ERROR_NONE && text_is_utf8(bytes_from_string(error->message)) &&
                               !strpbrk(error->message, "\r\n\033") :
                       may_succeed);
}

static void on_call(Call *call, const CallHeaders *headers, void *userdata) {
        static const CallHandler handler = { .on_input = echo, .on_close = on_close };

        assert(headers->path && headers->authorization && headers->target && headers->call);
        call_set_handler(call, &handler, NULL);
        n_open++;
}

static Connection *server_new(void) {
        static const ConnectionHandler handler = { .on_call = on_call };
        static SSL_CTX *context;

        context = context ?: tls_server_context_new();
        Connection *c = connection_accept(unplugged_event(), socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                                          context, &handler, NULL);
        (void) unplugged_feed(c, bytes_from_string(NGHTTP2_CLIENT_MAGIC));
        return c;
}

static Connection *client_new(void) {
        static const CallHandler handler = { .on_input = drop, .on_close = on_close };

        (void) connection_dial(unplugged_event(), &(RelayAddress) { "relay", 1, true }, NULL, NULL);
        Connection *c = unplugged_await_dial();
        (void) call_start(c, &(CallHeaders) { "/path" }, &handler, NULL);
        n_open++;
        return c;
}

void fuzz(Bytes input) {
        static const uint8_t settings[9] = { [3] = NGHTTP2_SETTINGS };

        if (input.size == 0)
                return;

        may_succeed = input.data[0] % 2;
        Connection *c = may_succeed ? client_new() : server_new();
        size_t step = 1 + input.data[0];
        bool is_open = unplugged_feed(c, BYTES_OF(settings));

        for (input = bytes_skip(input, 1); is_open && input.size > 0;
             input = bytes_skip(input, MIN(step, input.size)))
                is_open = unplugged_feed(c, bytes_head(input, step));

        /* A connection that ends is never a call's success, and closes each exactly once. */
        may_succeed = false;
        connection_close(c, NULL);
        assert(n_open == 0);
}

static void add_frame(Buffer *out, uint8_t type, uint8_t flags, Bytes payload) {
        buffer_append(out, BYTES(((uint8_t[]) { 0, 0, payload.size, type, flags, 0, 0, 0, 1 }), 9));
        buffer_append(out, payload);
}

/* @words are names and values in turn. Literal fields, which a search can change. */
static void add_headers(Buffer *out, uint8_t flags, const char *words) {
        _cleanup_strv_ char **list = strv_split(words, " ");
        _cleanup_buffer_ Buffer block = {};

        STRV_FOREACH(word, list) {
                if ((word - list) % 2 == 0)
                        buffer_append(&block, BYTES("", 1));
                buffer_printf(&block, "%c%s", (int) strlen(*word), *word);
        }
        add_frame(out, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS | flags, buffer_bytes(&block));
}

void fuzz_make_seeds(void) {
        _cleanup_buffer_ Buffer request = {}, response = {};

        buffer_append(&request, BYTES("\x20", 1));
        add_headers(&request, 0,
                    ":method POST :scheme https :authority a :path /p content-type application/grpc "
                    "authorization k nfltr-target n nfltr-call 1");
        add_frame(&request, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, BYTES("\0\0\0\0\1x", 6));
        fuzz_add_seed(buffer_bytes(&request));

        buffer_append(&response, BYTES("\x21", 1));
        add_headers(&response, 0, ":status 200 content-type application/grpc");
        add_frame(&response, NGHTTP2_DATA, 0, BYTES("\0\0\0\0\1x", 6));
        add_headers(&response, NGHTTP2_FLAG_END_STREAM,
                    "grpc-status 5 grpc-message a%0A%ff%00%zz%2 nfltr-error NOT_FOUND");
        fuzz_add_seed(buffer_bytes(&response));
}
