/* A link's HTTP/2 at either end, and the Frames that carry it. */

#include <sys/socket.h>

#include "../unit/link-recording.h"
#include "fuzz.h"
#include "net/link-private.h"
#include "relay.pb-c.h"
#include "unplugged.h"

static unsigned n_open;

static void echo(Call *session, void *userdata) {
        size_t n = call_input(session)->size;

        assert(n <= session->window);
        if (session->output_ended)
                return;

        call_forward(session, call_input(session));
        call_credit(session, n);
        if (call_input_ended(session))
                call_end_output(session);
        *(bool *) userdata = call_input_ended(session);
}

static void on_session_close(const Error *error, void *userdata) {
        _cleanup_free_ bool *has_seen_end = userdata;

        assert(n_open > 0);
        n_open--;
        assert(error ? error->code != ERROR_NONE && text_is_utf8(bytes_from_string(error->message)) &&
                               !strpbrk(error->message, "\r\n\033") :
                       *has_seen_end);
}

static const CallHandler session_handler = { .on_input = echo, .on_close = on_session_close };

static void on_session(Link *link, Call *session, const char *service, void *userdata) {
        if (streq(service, "absent")) {
                session_abort(session, &(Error) { ERROR_NOT_FOUND, "Gone." });
                return;
        }

        call_set_handler(session, &session_handler, new0(bool, 1));
        session_accept(session);
        n_open++;
}

static void converse(bool takes_sessions, size_t step, Bytes input) {
        static const LinkHandler handler = { .on_session = on_session };
        static Identity *identity;

        identity = identity ?: identity_new();
        Link *link = link_on_socket(unplugged_event(), socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                                    &(LinkSettings) { identity, takes_sessions, .n_sessions_max = 4 },
                                    &handler, NULL);

        for (; !takes_sessions && n_open < 3; n_open++)
                (void) link_open_session(link, "web", &session_handler, new0(bool, 1));
        for (Bytes piece = {};
             unplugged_feed(link->connection, piece) && input.size > 0 && !link->connection->failure;
             input = bytes_skip(input, piece.size))
                piece = bytes_head(input, step);

        link_close(link, NULL);
        assert(n_open == 0);
}

/* Of whole frames, a wire reads what protobuf-c does, or stops. */
static void carry(size_t step, Bytes input) {
        _cleanup_buffer_ Buffer framed = {}, expected = {}, got = {};
        static SSL_CTX *context;
        Wire wire = { .is_carried = true };

        buffer_append(&framed, input);
        for (Relay__Frame *frame; frame_take(&framed, MIB, &relay__frame__descriptor, &frame) > 0;
             proto_free(frame))
                buffer_append(&expected, proto_bytes(frame->data));

        context = context ?: tls_context_new();
        SSL *ssl = must(SSL_new(context));

        wire_init(&wire, unplugged_event(), ssl, NULL, NULL);
        for (size_t at = 0; at < input.size && wire.errnum == 0; at += step) {
                buffer_append(&wire.received, bytes_head(bytes_skip(input, at), step));
                wire.watch.has_input = true;
                for (int n; (n = BIO_read(SSL_get_rbio(ssl), buffer_reserve(&got, 100), 100)) > 0;)
                        got.size += n;
        }

        assert(wire.errnum != 0 || got.size >= expected.size);
        assert(memcmp(buffer_bytes(&got).data, buffer_bytes(&expected).data, MIN(got.size, expected.size)) ==
               0);
        SSL_free(ssl);
        wire_done(&wire);
}

/* The first byte picks the reader and the size of the pieces. */
void fuzz(Bytes input) {
        if (input.size == 0)
                return;

        size_t step = 1 + input.data[0] / 3;

        if (input.data[0] % 3 == 2)
                carry(step, bytes_skip(input, 1));
        else
                converse(input.data[0] % 3, step, bytes_skip(input, 1));
}

void fuzz_make_seeds(void) {
        for (uint8_t by_opener = 0; by_opener < 2; by_opener++) {
                _cleanup_buffer_ Buffer seed = {};

                buffer_append(&seed, BYTES(&(uint8_t) { 30 + by_opener }, 1));
                for (size_t i = !by_opener; i < ELEMENTSOF(link_recording); i += 2)
                        recording_decode(link_recording[i], &seed);
                fuzz_add_seed(buffer_bytes(&seed));
        }
        fuzz_add_seed(BYTES("\x05\0\0\0\0\x04\x0a\x02hi\0\0\0\0\0\0\0\0\0\x03\x0a\x01!", 23));
}
