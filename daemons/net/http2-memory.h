#pragma once

#include <nghttp2/nghttp2.h>

#include "base/bytes.h"

#define HTTP2_BLOCK_SIZE (28 * KIB)

/* A new session of nghttp2 allocates 26 KiB, of which it will touch 7. Most of the rest is a buffer for
 * frames, which our DATA bypasses. So it gets a block whose pages take no memory until they are written. */
typedef struct Http2Memory {
        uint8_t *block;
        /* What lies between these two is free. */
        size_t front, back;
} Http2Memory;

/* Returns the allocator for one session, which it must outlive. */
nghttp2_mem http2_memory_init(Http2Memory *memory);
/* The session has been made. What it allocates from now on comes and goes, and is left to malloc. */
void http2_memory_close(Http2Memory *memory);
void http2_memory_done(Http2Memory *memory);
