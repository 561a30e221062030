#include <sys/mman.h>
#include <sys/param.h>

#include "net/http2-memory.h"

/* That of each of HPACK's two tables, which stay empty between our own programs. */
#define TABLE_SIZE (128 * sizeof(void *))

/* Returns how much of the block there is from @pointer on, or 0 if that is not in it. */
static size_t block_from(const Http2Memory *m, const void *pointer) {
        size_t offset = (uintptr_t) pointer - (uintptr_t) m->block;

        return offset < HTTP2_BLOCK_SIZE ? HTTP2_BLOCK_SIZE - offset : 0;
}

/* The frame buffer is allocated last, so its start shares a page with what is used. */
static void *take_from_block(Http2Memory *m, size_t size) {
        if (size == 0 || size > m->back - m->front)
                return NULL;
        if (size == TABLE_SIZE)
                return m->block + (m->back -= size);
        return m->block + EXCHANGE(m->front, m->front + roundup(size, _Alignof(max_align_t)));
}

static void *on_malloc(size_t size, void *userdata) {
        return take_from_block(userdata, size) ?: malloc(size);
}

static void *on_calloc(size_t n, size_t size, void *userdata) {
        void *pointer = take_from_block(userdata, n * size);

        return pointer ? memset(pointer, 0, n * size) : calloc(n, size);
}

static void *on_realloc(void *pointer, size_t size, void *userdata) {
        size_t size_max = block_from(userdata, pointer);

        if (!pointer)
                return on_malloc(size, userdata);
        if (size_max == 0)
                return realloc(pointer, size);
        return memcpy(must(malloc(size)), pointer, MIN(size, size_max));
}

static void on_free(void *pointer, void *userdata) {
        if (block_from(userdata, pointer) == 0)
                free(pointer);
}

nghttp2_mem http2_memory_init(Http2Memory *m) {
        size_t page_size = getpagesize();

        *m = (Http2Memory) { must(aligned_alloc(page_size, roundup(HTTP2_BLOCK_SIZE, page_size))), 0,
                             HTTP2_BLOCK_SIZE };
        /* malloc hands out what handshakes have used. */
        (void) madvise(m->block, HTTP2_BLOCK_SIZE, MADV_DONTNEED);
        return (nghttp2_mem) { m, on_malloc, on_free, on_calloc, on_realloc };
}

void http2_memory_close(Http2Memory *m) {
        m->back = m->front;
}

void http2_memory_done(Http2Memory *m) {
        m->block = mfree(m->block);
}
