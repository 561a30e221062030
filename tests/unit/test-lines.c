#include "agent/lines.h"
#include "unit.h"

/* Feeds @input in pieces of random sizes. */
static void split(Bytes input, uint64_t seed, Buffer *out) {
        _cleanup_(lines_done) Lines lines = {};

        while (input.size > 0) {
                Bytes piece = bytes_head(input, 1 + roll(&seed, seed % 2 ? 3 : 100000));

                input = bytes_skip(input, piece.size - lines_feed(&lines, piece).size);
                assert_true(lines.n_batched <= LINES_PER_EVENT_MAX && lines.batch.size <= OUTPUT_SIZE_MAX);
                buffer_append(out, buffer_bytes(&lines.batch));
                lines_clear(&lines);
        }
        lines_end(&lines);
        buffer_append(out, buffer_bytes(&lines.batch));
}

static void lines_are_the_same_however_the_output_is_cut(void **state) {
        static const size_t sizes[] = {
                0, 0, 1, 80, MONITOR_LINE_MAX - 1, MONITOR_LINE_MAX, MONITOR_LINE_MAX + 1, 9000
        };

        for (uint64_t round = 0, seed = 1; round < 20; round++) {
                _cleanup_buffer_ Buffer input = {}, expected = {}, actual = {};

                for (unsigned i = 0; i < 100; i++) {
                        size_t size = sizes[roll(&seed, 1 + round % ELEMENTSOF(sizes))];

                        buffer_printf(&input, "%*s%s", (int) size, "", roll(&seed, 2) ? "\r\n" : "\n");
                        buffer_printf(&expected, "%*s", (int) MIN(size, MONITOR_LINE_MAX), "");
                        if (size > MONITOR_LINE_MAX)
                                buffer_printf(&expected, " [nfltr: %zu bytes cut]", size - MONITOR_LINE_MAX);
                        buffer_printf(&expected, "\n");
                }
                buffer_printf(&input, "a\rb");
                buffer_printf(&expected, "a\rb\n");

                split(buffer_bytes(&input), seed, &actual);
                assert_string_equal(buffer_string(&actual), buffer_string(&expected));
        }
}

static void a_long_line_is_not_cut_inside_a_character(void **state) {
        _cleanup_buffer_ Buffer input = {}, actual = {};

        buffer_printf(&input, "%*s€", (int) MONITOR_LINE_MAX - 1, "");
        split(buffer_bytes(&input), 0, &actual);
        assert_string_equal(buffer_string(&actual) + MONITOR_LINE_MAX - 1, " [nfltr: 3 bytes cut]\n");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(lines_are_the_same_however_the_output_is_cut),
                cmocka_unit_test(a_long_line_is_not_cut_inside_a_character),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
