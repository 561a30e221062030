#include <inttypes.h>

#include "agent/lines.h"
#include "base/text.h"

static void close_line(Lines *l) {
        uint64_t size = l->partial_size - l->ends_in_return;
        Bytes kept = bytes_head(buffer_bytes(&l->partial), MIN(size, (uint64_t) MONITOR_LINE_MAX));

        if (kept.size < size)
                kept = text_whole_characters(kept);
        buffer_append(&l->batch, kept);
        if (kept.size < size)
                buffer_printf(&l->batch, " [nfltr: %" PRIu64 " bytes cut]", size - kept.size);
        buffer_append(&l->batch, BYTES("\n", 1));

        buffer_consume(&l->partial, l->partial.size);
        l->partial_size = 0;
        l->ends_in_return = false;
        l->n_batched++;
        l->count++;
}

Bytes lines_feed(Lines *l, Bytes input) {
        while (input.size > 0 && l->n_batched < LINES_PER_EVENT_MAX &&
               l->batch.size < OUTPUT_SIZE_MAX - CUT_LINE_SIZE_MAX) {
                const uint8_t *end = memchr(input.data, '\n', input.size);
                Bytes piece = end ? bytes_head(input, end - input.data) : input;

                buffer_append(&l->partial, bytes_head(piece, MONITOR_LINE_MAX - l->partial.size));
                l->partial_size += piece.size;
                if (piece.size > 0)
                        l->ends_in_return = piece.data[piece.size - 1] == '\r';
                if (end)
                        close_line(l);
                input = bytes_skip(input, piece.size + !!end);
        }
        return input;
}

void lines_end(Lines *l) {
        if (l->partial_size > 0)
                close_line(l);
}

void lines_clear(Lines *l) {
        buffer_consume(&l->batch, l->batch.size);
        l->n_batched = 0;
}

void lines_done(Lines *l) {
        buffer_done(&l->partial);
        buffer_done(&l->batch);
}
