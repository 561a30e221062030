/* Values as people type and paste them. */

#include "base/parse.h"
#include "net/token.h"
#include "unit.h"

#define REFUSED UINT64_MAX

typedef struct Example {
        const char *text;
        uint64_t value;
} Example;

static void check_examples(int (*parse)(const char *, uint64_t *), const Example *examples) {
        for (const Example *x = examples; x->text; x++) {
                uint64_t value = REFUSED;

                if ((parse(x->text, &value) < 0) != (x->value == REFUSED) || value != x->value)
                        fail_msg("\"%s\" gave %ju", x->text, (uintmax_t) value);
        }
}

static void durations(void **state) {
        check_examples(parse_duration, (const Example[]) { { "90", 90000000 },
                                                           { " 1.5 S ", 1500000 },
                                                           { "250ms", 250000 },
                                                           { "1h 30min", 5400000000 },
                                                           { "365d", DURATION_MAX },
                                                           { "366d", REFUSED },
                                                           { "", REFUSED },
                                                           { "-1", REFUSED },
                                                           { "1e3", REFUSED },
                                                           { "1,5s", REFUSED },
                                                           { "nan", REFUSED },
                                                           { "5 weeks", REFUSED },
                                                           {} });
}

static void sizes(void **state) {
        check_examples(parse_size, (const Example[]) { { "4096", 4096 },
                                                       { "512m", 512 * MIB },
                                                       { "1.5 GiB", 1536 * MIB },
                                                       { "8388608T", REFUSED },
                                                       { "1G 1M", REFUSED },
                                                       { "G", REFUSED },
                                                       { "50%", REFUSED },
                                                       {} });
}

static int parse_count(const char *s, uint64_t *ret) {
        return parse_unsigned(s, 1, 100, ret);
}

static void numbers(void **state) {
        check_examples(parse_count, (const Example[]) { { " 010\r\n", 10 },
                                                        { "100", 100 },
                                                        { "101", REFUSED },
                                                        { "0", REFUSED },
                                                        { "-1", REFUSED },
                                                        { "0x1", REFUSED },
                                                        { "18446744073709551617", REFUSED },
                                                        {} });
}

static int parse_switch(const char *s, uint64_t *ret) {
        bool value;
        int r = parse_bool(s, &value);

        if (r >= 0)
                *ret = value;
        return r;
}

static void booleans(void **state) {
        check_examples(parse_switch, (const Example[]) { { "YES", 1 },
                                                         { "on", 1 },
                                                         { "False", 0 },
                                                         { "0", 0 },
                                                         { "", REFUSED },
                                                         { "yes y", REFUSED },
                                                         { "ye", REFUSED },
                                                         {} });
}

static void addresses(void **state) {
        static const char *const examples[][2] = {
                { " relay.example ", "relay.example:7443" },
                { "relay:1", "relay:1" },
                { "::1", "[::1]:7443" },
                { "[::1]", "[::1]:7443" },
                { "[::1]:65535", "[::1]:65535" },
                { "relay:65536", "" },
                { "relay:0", "" },
                { "relay:", "" },
                { ":1", "" },
                { "[::1", "" },
                { "[::1]x", "" },
                { "https://relay", "" },
                { "a b", "" },
        };

        for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
                _cleanup_free_ char *host = NULL, *formatted = NULL;
                uint16_t port = RELAY_PORT;

                if (parse_address(examples[i][0], &host, &port) >= 0)
                        formatted = format_address(host, port);
                assert_string_equal(strempty(formatted), examples[i][1]);
        }
}

static char *invitation(uint64_t *seed) {
        Token token = {
                .relay = { .host = "::1", .port = 1 + roll(seed, UINT16_MAX), .is_pinned = roll(seed, 2) },
                .role = ROLE_NODE,
                .owner = "laptop"
        };

        memset(token.name, 'n', 1 + roll(seed, NAME_SIZE - 1));
        for (size_t i = 0; i < KEY_SIZE; i++) {
                token.secret.bytes[i] = roll(seed, 256);
                token.fleet_key.bytes[i] = roll(seed, 256);
                token.relay.pin.bytes[i] = roll(seed, 256);
        }
        return token_format(&token);
}

static void a_token_survives_quoting_and_wrapping(void **state) {
        uint64_t seed = 1;

        for (int i = 0; i < 200; i++) {
                _cleanup_free_ char *text = invitation(&seed);
                int at = (int) roll(&seed, strlen(text));
                _cleanup_free_ char *pasted =
                        xasprintf("\xef\xbb\xbf '%.*s\r\n  %s'\n", at, text, text + at);
                Token token;
                Error error;

                assert_int_equal(token_parse(pasted, &token, &error), 0);
                assert_string_equal(token.relay.host, "::1");
                _cleanup_free_ char *again = token_format(&token);
                assert_string_equal(again, text);
        }
}

static void a_cut_or_altered_token_is_refused(void **state) {
        _cleanup_free_ char *text = invitation(&(uint64_t) { 1 });
        Token token;
        Error error;

        /* The last character may have bits to spare. */
        for (size_t i = 0; text[i + 1]; i++) {
                _cleanup_free_ char *cut = xstrndup(text, i + 1), *altered = xstrdup(text);

                altered[i] = text[i] == 'A' ? 'B' : 'A';
                assert_true(token_parse(cut, &token, &error) < 0);
                assert_true(token_parse(altered, &token, &error) < 0);
        }
        assert_contains(error.message, "cut short or altered");
}

static void what_the_relay_sees_of_a_token_is_not_the_enrolment_secret(void **state) {
        Token token = { .secret = { { 1 } } };
        Key ticket = token_ticket(&token), secret = token_enrolment_secret(&token);

        assert_false(key_equal(&ticket, &secret) || key_equal(&ticket, &token.secret));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(durations),
                cmocka_unit_test(sizes),
                cmocka_unit_test(numbers),
                cmocka_unit_test(booleans),
                cmocka_unit_test(addresses),
                cmocka_unit_test(a_token_survives_quoting_and_wrapping),
                cmocka_unit_test(a_cut_or_altered_token_is_refused),
                cmocka_unit_test(what_the_relay_sees_of_a_token_is_not_the_enrolment_secret),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
