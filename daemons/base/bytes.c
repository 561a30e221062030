#include <stdarg.h>
#include <stdio.h>

#include "base/bytes.h"

static void buffer_compact(Buffer *b) {
        if (b->start > 0)
                memmove(b->memory, b->memory + b->start, b->size);
        b->start = 0;
}

uint8_t *buffer_reserve(Buffer *b, size_t n) {
        if (b->memory && b->capacity - b->start - b->size >= n)
                return b->memory + b->start + b->size;

        /* Leaving as much room again as is in use keeps the cost of these moves linear. */
        size_t wanted = MAX(2 * b->size + n, (size_t) 64);

        buffer_compact(b);
        if (!b->memory || b->capacity < wanted) {
                b->memory = must(realloc(b->memory, wanted));
                b->capacity = wanted;
        }
        return b->memory + b->size;
}

void buffer_append(Buffer *b, Bytes bytes) {
        if (bytes.size == 0)
                return;

        memcpy(buffer_reserve(b, bytes.size), bytes.data, bytes.size);
        b->size += bytes.size;
}

void buffer_printf(Buffer *b, const char *format, ...) {
        va_list ap;
        char *s;

        va_start(ap, format);
        int n = vasprintf(&s, format, ap);
        va_end(ap);

        buffer_append(b, BYTES(must(n < 0 ? NULL : s), (size_t) n));
        free(s);
}

void buffer_consume(Buffer *b, size_t n) {
        assert(n <= b->size);

        b->start += n;
        b->size -= n;
        if (b->size == 0)
                buffer_done(b);
}

void buffer_move(Buffer *b, Buffer *from) {
        if (b->size == 0)
                *from = EXCHANGE(*b, *from);
        else
                buffer_append(b, buffer_bytes(from));
        buffer_done(from);
}

void buffer_borrow(Buffer *b, Buffer *spare) {
        if (!b->memory)
                *b = EXCHANGE(*spare, (Buffer) {});
}

void buffer_return(Buffer *b, Buffer *spare) {
        b->start = b->size = 0;
        if (b->capacity > spare->capacity && b->capacity <= MIB)
                *b = EXCHANGE(*spare, *b);
        buffer_done(b);
}

const char *buffer_string(Buffer *b) {
        *buffer_reserve(b, 1) = '\0';
        return (const char *) b->memory + b->start;
}

char *buffer_take_string(Buffer *b) {
        buffer_compact(b);
        buffer_string(b);
        return (char *) EXCHANGE(*b, (Buffer) {}).memory;
}

void buffer_done(Buffer *b) {
        free(b->memory);
        *b = (Buffer) {};
}
