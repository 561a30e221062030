#include <endian.h>

#include "net/bulk.h"

/* A tag, and a length of 32 bits. */
#define HEAD_SIZE_MAX 6

size_t varint_write(uint8_t *out, uint64_t value) {
        size_t n = 0;

        for (; value > 0x7f; value >>= 7)
                out[n++] = value | 0x80;
        out[n++] = value;
        return n;
}

static size_t write_head(uint8_t head[static HEAD_SIZE_MAX], unsigned field, uint32_t size) {
        head[0] = field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        return 1 + varint_write(head + 1, size);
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

int bulk_peek_head(Bytes in, size_t size_max, unsigned field, size_t *ret_size) {
        uint8_t head[HEAD_SIZE_MAX];
        uint32_t length;

        if (in.size < FRAME_PREFIX_SIZE)
                return 0;

        memcpy(&length, in.data + 1, sizeof(length));
        length = be32toh(length);
        if (in.data[0] != 0 || length > size_max)
                return -EBADMSG;

        /* The frame's length leaves only one head that it can have, and an empty frame has none. */
        size_t n = 0;

        while (length > 0 && write_head(head, field, length - n) != n)
                if (++n > MIN(length, (uint32_t) HEAD_SIZE_MAX))
                        return -EBADMSG;
        if (in.size < FRAME_PREFIX_SIZE + n)
                return 0;
        if (memcmp(head, in.data + FRAME_PREFIX_SIZE, n) != 0)
                return -EBADMSG;

        *ret_size = length - n;
        return (int) (FRAME_PREFIX_SIZE + n);
}

size_t bulk_peek(Bytes in, size_t size_max, unsigned field, Bytes *ret) {
        size_t size;

        int n = bulk_peek_head(in, size_max, field, &size);
        if (n <= 0 || in.size - n < size)
                return 0;

        *ret = BYTES(in.data + n, size);
        return n + size;
}
