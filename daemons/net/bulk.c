#include <endian.h>

#include "net/bulk.h"

/* A tag, and a length of 32 bits. */
#define HEAD_SIZE_MAX 6

static size_t write_head(uint8_t head[static HEAD_SIZE_MAX], unsigned field, uint32_t size) {
        size_t n = 0;

        head[n++] = field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        for (; size > 0x7f; size >>= 7)
                head[n++] = size | 0x80;
        head[n++] = size;
        return n;
}

uint8_t *bulk_reserve(Buffer *piece, size_t size) {
        buffer_done(piece);
        (void) buffer_reserve(piece, BULK_HEADROOM + size);
        piece->start = BULK_HEADROOM;
        return piece->memory + piece->start;
}

void bulk_frame(Buffer *piece, unsigned field) {
        uint8_t head[FRAME_PREFIX_SIZE + HEAD_SIZE_MAX] = {};
        size_t n = FRAME_PREFIX_SIZE + write_head(head + FRAME_PREFIX_SIZE, field, piece->size);

        memcpy(head + 1, &(uint32_t) { htobe32(n - FRAME_PREFIX_SIZE + piece->size) }, sizeof(uint32_t));
        piece->start -= n;
        piece->size += n;
        memcpy(piece->memory + piece->start, head, n);
}

size_t bulk_peek(Bytes in, size_t size_max, unsigned field, Bytes *ret) {
        uint8_t head[HEAD_SIZE_MAX];
        Bytes payload;

        if (frame_peek(in, size_max, &payload) <= 0)
                return 0;

        /* The frame's size leaves only a few heads that it could have. */
        for (size_t n = 2; n <= MIN(payload.size, HEAD_SIZE_MAX); n++)
                if (write_head(head, field, payload.size - n) == n && memcmp(head, payload.data, n) == 0) {
                        *ret = bytes_skip(payload, n);
                        return FRAME_PREFIX_SIZE + payload.size;
                }
        return 0;
}
