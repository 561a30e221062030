/* Buffers, frames and text. */

#include "base/proto.h"
#include "base/text.h"
#include "unit.h"
#include "worker.pb-c.h"

#define assert_line(text, size_max, expected)                                             \
        do {                                                                              \
                _cleanup_free_ char *line = text_line(bytes_from_string(text), size_max); \
                assert_string_equal(line, expected);                                      \
        } while (false)

static void a_buffer_gives_back_what_went_in_and_holds_nothing_when_empty(void **state) {
        Buffer b = {};
        uint8_t in = 0, out = 0;
        uint64_t seed = 1;

        for (int i = 0; i < 2000; i++) {
                for (unsigned n = roll(&seed, 200); n > 0; n--, in++)
                        buffer_append(&b, BYTES(&in, 1));

                size_t n = roll(&seed, b.size + 1);
                for (size_t j = 0; j < n; j++)
                        assert_int_equal(buffer_bytes(&b).data[j], out++);
                buffer_consume(&b, n);
        }
        buffer_consume(&b, b.size);
        assert_null(b.memory);

        buffer_printf(&b, "skip %d", 42);
        buffer_consume(&b, 5);
        _cleanup_free_ char *rest = buffer_take_string(&b);
        assert_string_equal(rest, "42");
}

static void frames_survive_any_split(void **state) {
        _cleanup_buffer_ Buffer sent = {}, received = {};
        Worker__Event event = WORKER__EVENT__INIT, *taken;
        uint64_t seed = 1, n_taken = 0;

        /* The first is an empty frame. */
        for (; event.number < 500; event.number++)
                frame_pack(&sent, &event);
        while (sent.size > 0) {
                Bytes piece = bytes_head(buffer_bytes(&sent), roll(&seed, 20));

                buffer_append(&received, piece);
                buffer_consume(&sent, piece.size);
                while (frame_take(&received, 10, &worker__event__descriptor, &taken) > 0) {
                        assert_int_equal(taken->number, n_taken++);
                        proto_free(taken);
                }
        }
        assert_int_equal(n_taken, 500);
}

static void a_bad_frame_is_refused_from_its_prefix(void **state) {
        Bytes payload;

        assert_int_equal(frame_peek(BYTES("\0\0\0\0\x0a", 5), 10, &payload), 0);
        assert_int_equal(frame_peek(BYTES("\0\0\0\0\x0b", 5), 10, &payload), -EMSGSIZE);
        assert_int_equal(frame_peek(BYTES("\0\xff\xff\xff\xff", 5), 10, &payload), -EMSGSIZE);
        assert_int_equal(frame_peek(BYTES("\1\0\0\0\0", 5), 10, &payload), -EBADMSG);
}

static void a_line_cannot_command_a_terminal(void **state) {
        assert_line("\xef\xbb\xbf one\r\ntwo\tthree\n", 80, "one two three");
        assert_line("\x1b[2J\xc2\x9b\rx", 80, "\\x1b[2J\\x9b\\x0dx");
        assert_line("a\xff-\xef\xbf\xbf", 80, "a\xef\xbf\xbd-\\uffff");
}

static void a_line_is_cut_between_characters(void **state) {
        assert_line("ééé", 6, "ééé");
        assert_line("éééé", 6, "é…");
        assert_line("😀😀", 6, "…");
        assert_int_equal(text_head(bytes_from_string("a😀"), 4).size, 1);
}

static void hex_round_trips_and_takes_only_the_exact_size(void **state) {
        uint8_t bytes[2];
        char hex[5];

        assert_int_equal(hex_decode("0aFf", bytes, 2), 0);
        hex_encode(BYTES_OF(bytes), hex);
        assert_string_equal(hex, "0aff");
        assert_true(hex_decode("0af", bytes, 2) < 0 && hex_decode("0aff0", bytes, 2) < 0);
        assert_true(hex_decode("0x0a", bytes, 2) < 0);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_buffer_gives_back_what_went_in_and_holds_nothing_when_empty),
                cmocka_unit_test(frames_survive_any_split),
                cmocka_unit_test(a_bad_frame_is_refused_from_its_prefix),
                cmocka_unit_test(a_line_cannot_command_a_terminal),
                cmocka_unit_test(a_line_is_cut_between_characters),
                cmocka_unit_test(hex_round_trips_and_takes_only_the_exact_size),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
