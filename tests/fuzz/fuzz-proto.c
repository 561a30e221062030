/* The framing and the bounded decoding of messages. */

#include "base/proto.h"
#include "channel.pb-c.h"
#include "fuzz.h"
#include "git.pb-c.h"
#include "launcher.pb-c.h"
#include "tunnel.pb-c.h"
#include "worker.pb-c.h"

#define SIZE_LIMIT 1024

static const ProtobufCMessageDescriptor *const types[] = {
        &worker__command__descriptor,  &worker__job__descriptor,         &git__request__descriptor,
        &git__reply__descriptor,       &launcher__reply__descriptor,     &worker__event__descriptor,
        &channel__message__descriptor, &trust__join_request__descriptor, &tunnel__notice__descriptor,
};

/* Gives the messages, framed again, and how the stream ended. */
static int read_stream(Bytes input, size_t step, const ProtobufCMessageDescriptor *type, Buffer *out) {
        _cleanup_buffer_ Buffer in = {};
        int r = 0;

        while (input.size > 0 && r == 0) {
                Bytes piece = bytes_head(input, step);
                void *message;

                buffer_append(&in, piece);
                input = bytes_skip(input, piece.size);
                while ((r = frame_take(&in, SIZE_LIMIT, type, &message)) > 0) {
                        frame_pack(out, message);
                        proto_free(message);
                }
                assert(r < 0 || in.size < FRAME_PREFIX_SIZE + SIZE_LIMIT);
        }
        return r;
}

void fuzz(Bytes input) {
        _cleanup_buffer_ Buffer whole = {}, pieced = {};

        if (input.size == 0)
                return;

        const ProtobufCMessageDescriptor *type = types[input.data[0] % ELEMENTSOF(types)];
        input = bytes_skip(input, 1);

        /* proto_duplicate() aborts if what was decoded cannot be passed on. */
        _cleanup_proto_ void *message = proto_unpack(type, input);
        if (message) {
                _cleanup_proto_ void *copy = proto_duplicate(message);

                assert(proto_equal(message, copy));
        }

        assert(read_stream(input, SIZE_MAX, type, &whole) == read_stream(input, 3, type, &pieced));
        assert(whole.size == pieced.size &&
               memcmp(buffer_bytes(&whole).data, buffer_bytes(&pieced).data, whole.size) == 0);
}

void fuzz_make_seeds(void) {
        fuzz_add_seed(BYTES("\0\0\0\0\0\5\x0a\3\x0a\1x\0\0\0\0\5\x12\3\x0a\1y", 21));
        /* A field with the number 0, inside another. */
        fuzz_add_seed(BYTES("\0\x0a\3\x80\0\0", 6));
        for (size_t type = 0; type < ELEMENTSOF(types); type++)
                fuzz_add_seed(BYTES(((uint8_t[]) { type, 0x1a, 3, 0x0a, 1, 'x' }), 6));
}
