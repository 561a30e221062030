#pragma once

#include "base/alloc.h"

/* A view of memory that something else owns. */
typedef struct Bytes {
        const uint8_t *data;
        size_t size;
} Bytes;

#define BYTES(pointer, n) ((Bytes) { (const uint8_t *) (pointer), (n) })
#define BYTES_OF(array) BYTES(array, sizeof(array))

static inline Bytes bytes_from_string(const char *s) {
        return BYTES(s, strlen(s));
}

static inline Bytes bytes_skip(Bytes b, size_t n) {
        assert(n <= b.size);
        return n == 0 ? b : BYTES(b.data + n, b.size - n);
}

static inline Bytes bytes_head(Bytes b, size_t size_max) {
        return BYTES(b.data, MIN(b.size, size_max));
}

/* A growing queue of bytes: appended at the end, consumed from the front. Zero-initialise it. Whoever
 * appends a peer's bytes checks a limit first. */
typedef struct Buffer {
        uint8_t *memory;
        size_t start, size, capacity;
} Buffer;

static inline Bytes buffer_bytes(const Buffer *b) {
        return BYTES(b->memory ? b->memory + b->start : (const uint8_t *) "", b->size);
}

/* Returns room for @n more bytes. Add what was written there to b->size. */
uint8_t *buffer_reserve(Buffer *b, size_t n);
void buffer_append(Buffer *b, Bytes bytes);
void buffer_printf(Buffer *b, const char *format, ...) _printf_(2, 3);
/* An emptied buffer gives its memory back, so idle connections hold none. */
void buffer_consume(Buffer *b, size_t n);
/* Appends all of @from, without a copy if @b is empty. */
void buffer_move(Buffer *b, Buffer *from);
/* For a buffer that is filled and emptied all the time: it takes the memory of @spare if it has none, and
 * on return is emptied and leaves its memory there. */
void buffer_borrow(Buffer *b, Buffer *spare);
void buffer_return(Buffer *b, Buffer *spare);
/* The contents with a NUL after them, valid until the next change. */
const char *buffer_string(Buffer *b);
char *buffer_take_string(Buffer *b);
void buffer_done(Buffer *b);
#define _cleanup_buffer_ _cleanup_(buffer_done)
