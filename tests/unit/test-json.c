#include <unistr.h>

#include "base/hub-tools.h"
#include "base/text.h"
#include "unit.h"

static Json *parse(const char *text) {
        Json *value = NULL;
        Error error;

        if (json_parse(bytes_from_string(text), &value, &error) < 0)
                fail_msg("%s: %s", text, error.message);
        return value;
}

static void exactly_one_value_is_parsed(void **state) {
        static const char *const refused[] = { "", "{", "{} {}", "{}x", "[1,]", "1 2", "\"\xff\"", "tru" };
        _cleanup_json_ Json *number = parse("\xef\xbb\xbf 12\r\n");
        char deep[2 * (JSON_DEPTH_MAX + 1)];
        Json *value;
        Error error;

        assert_string_equal(json_format(number), "12");
        for (size_t i = 0; i < ELEMENTSOF(refused); i++)
                if (json_parse(bytes_from_string(refused[i]), &value, &error) >= 0)
                        fail_msg("Accepted %s", refused[i]);
        assert_true(json_parse(BYTES("{}\0{}", 5), &value, &error) < 0);

        memset(deep, ']', sizeof(deep));
        memset(deep, '[', sizeof(deep) / 2);
        assert_true(json_parse(BYTES_OF(deep), &value, &error) < 0);
}

static void getters_coerce_nothing(void **state) {
        _cleanup_json_ Json *object = parse("{\"text\":\"1\",\"minus\":-1,\"float\":1e3,\"huge\":1e999}");

        assert_int_equal(json_get_unsigned(object, "float"), 1000);
        assert_int_equal(json_get_unsigned(object, "text"), 0);
        assert_int_equal(json_get_unsigned(object, "minus"), 0);
        assert_int_equal(json_get_unsigned(object, "huge"), 0);
        assert_false(json_get_bool(object, "text"));
        assert_null(json_get_string(object, "minus"));
        assert_null(json_get(json_get(object, "text"), "inner"));
}

static void any_text_crosses_the_bus_unchanged_and_without_noncharacters(void **state) {
        static const ucs4_t alphabet[] = { 0,      '"',    '\\',   'a',     0xe9,    0xfdd0,
                                           0xfffd, 0xfffe, 0xffff, 0x1f600, 0x1fffe, 0x10ffff };
        uint64_t seed = 1;

        for (int i = 0; i < 500; i++) {
                _cleanup_buffer_ Buffer text = {};
                ucs4_t c;

                for (unsigned n = roll(&seed, 8); n > 0; n--) {
                        uint8_t *room = buffer_reserve(&text, 4);

                        text.size += u8_uctomb(room, alphabet[roll(&seed, ELEMENTSOF(alphabet))], 4);
                }

                _cleanup_json_ Json *sent = json_new_text(buffer_bytes(&text));
                _cleanup_free_ char *wire = json_format_for_bus(sent);
                _cleanup_json_ Json *received = parse(wire);

                assert_true(json_object_equal(sent, received));
                for (const uint8_t *p = (uint8_t *) wire; (p = u8_next(&c, p));)
                        assert_true(text_is_printable(c));
        }
}

static void an_odd_byte_is_found_wherever_it_stands_in_ascii(void **state) {
        uint8_t text[27];

        for (size_t at = 0; at < sizeof(text); at++)
                for (unsigned c = 0; c <= UINT8_MAX; c++) {
                        memset(text, '~', sizeof(text));
                        text[at] = c;
                        assert_int_equal(text_ascii_size(BYTES(text, sizeof(text))),
                                         c < 0x7f ? sizeof(text) : at);
                        assert_int_equal(text_is_utf8(BYTES(text, sizeof(text))), c < 0x80);
                }
}

/* Gives the arguments as they were rewritten, or else the error. */
static void assert_checked(ToolId tool, const char *arguments, const char *expected) {
        _cleanup_json_ Json *object = parse(arguments);
        Error error;
        const char *result = schema_check(hub_tools[tool].input, object, &error) < 0 ? error.message :
                                                                                       json_format(object);

        assert_contains(result, expected);
}

static void sloppy_arguments_are_put_right(void **state) {
        assert_checked(
                TOOL_SPAWN_AGENT,
                "{\"prompt\":\"{}\",\"request_id\":null,\"constraints\":\"{\\\"timeout_ms\\\":\\\"5\\\"}\"}",
                "{\"prompt\":\"{}\",\"constraints\":{\"timeout_ms\":5}}");
        assert_checked(TOOL_WAIT_FOR_AGENTS, "{\"ack\":\"[1]\"}", "{\"ack\":[1]}");
}

static void a_wrong_argument_is_named_by_its_path(void **state) {
        assert_checked(TOOL_SPAWN_AGENT, "[]", "The arguments must be an object");
        assert_checked(TOOL_SPAWN_AGENT, "{\"prompt\":null}", "prompt is missing");
        assert_checked(TOOL_SPAWN_AGENT, "{\"prompt\":\"a\\u0000b\"}", "without NUL");
        assert_checked(TOOL_SPAWN_AGENT, "{\"prompt\":\"a\",\"constraints\":{\"timeout\":1}}",
                       "Unknown key constraints.timeout.");
        assert_checked(TOOL_SPAWN_AGENT, "{\"prompt\":\"a\",\"constraints\":{\"labels\":{\"gpu\":true}}}",
                       "constraints.labels.gpu must be a string");
        assert_checked(TOOL_WAIT_FOR_AGENTS, "{\"timeout_ms\":600001}", "from 0 to 600000");
        assert_checked(TOOL_WAIT_FOR_AGENTS, "{\"ack\":[1,1.5]}", "ack[1] must be a whole number");
        assert_checked(TOOL_GET_RESULT, "{\"agent_id\":\"a\",\"part\":\"diff\"}",
                       "part must be answer or log");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(exactly_one_value_is_parsed),
                cmocka_unit_test(getters_coerce_nothing),
                cmocka_unit_test(any_text_crosses_the_bus_unchanged_and_without_noncharacters),
                cmocka_unit_test(an_odd_byte_is_found_wherever_it_stands_in_ascii),
                cmocka_unit_test(sloppy_arguments_are_put_right),
                cmocka_unit_test(a_wrong_argument_is_named_by_its_path),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
