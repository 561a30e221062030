#include <sys/mman.h>

#include "net/http2-memory.h"
#include "unit.h"

static size_t resident_size(const Http2Memory *memory) {
        size_t page_size = getpagesize(), size = 0;
        unsigned char pages[HTTP2_BLOCK_SIZE / (4 * KIB)] = {};

        assert_int_equal(mincore(memory->block, HTTP2_BLOCK_SIZE, pages), 0);
        for (size_t i = 0; i < ELEMENTSOF(pages); i++)
                size += (pages[i] & 1) * page_size;
        return size;
}

static void a_session_keeps_its_frame_buffer_in_the_block_and_touches_little(void **state) {
        nghttp2_session_callbacks *callbacks;
        nghttp2_session *session;
        const uint8_t *frame;
        Http2Memory memory;

        /* So that malloc has used pages to hand out. */
        for (size_t size = 32 * KIB; size < 128 * KIB; size += 32 * KIB) {
                _cleanup_free_ void *used = must(malloc(size));

                explicit_bzero(used, size);
        }

        nghttp2_mem allocator = http2_memory_init(&memory);

        assert_int_equal(nghttp2_session_callbacks_new(&callbacks), 0);
        assert_int_equal(nghttp2_session_server_new3(&session, callbacks, NULL, NULL, &allocator), 0);
        http2_memory_close(&memory);
        assert_int_equal(nghttp2_submit_settings(session, 0, NULL, 0), 0);
        assert_true(nghttp2_session_mem_send(session, &frame) > 0);

        assert_in_range((uintptr_t) frame - (uintptr_t) memory.block, 0, HTTP2_BLOCK_SIZE - 16 * KIB);
        assert_in_range(resident_size(&memory), 1, 2 * getpagesize());

        nghttp2_session_del(session);
        nghttp2_session_callbacks_del(callbacks);
        http2_memory_done(&memory);
}

static void what_outgrows_the_block_moves_out_with_its_contents(void **state) {
        Http2Memory memory;
        nghttp2_mem allocator = http2_memory_init(&memory);
        char *text = allocator.calloc(1, 8, &memory);

        memcpy(text, "nfltr", strlen("nfltr") + 1);
        text = allocator.realloc(text, 2 * HTTP2_BLOCK_SIZE, &memory);
        text[2 * HTTP2_BLOCK_SIZE - 1] = '\0';
        assert_string_equal(text, "nfltr");

        allocator.free(text, &memory);
        http2_memory_done(&memory);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_session_keeps_its_frame_buffer_in_the_block_and_touches_little),
                cmocka_unit_test(what_outgrows_the_block_moves_out_with_its_contents),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
