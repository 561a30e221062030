#include "base/parse.h"
#include "fuzz.h"

void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input), *host = NULL, *value = NULL;
        uint16_t port = RELAY_PORT, same_port = 0;
        char key[NAME_SIZE];
        uint64_t number;

        assert(parse_duration(text, &number) < 0 || number <= DURATION_MAX);
        assert(parse_size(text, &number) < 0 || number <= INT64_MAX);
        assert(parse_unsigned(text, 1, 9, &number) < 0 || (number >= 1 && number <= 9));
        assert(parse_pair(text, key, &value) < 0 || name_is_valid(key));
        name_derive(text, "-hub", key);
        assert(name_is_valid(key));

        if (parse_address(text, &host, &port) >= 0) {
                _cleanup_free_ char *formatted = format_address(host, port), *same_host = NULL;

                assert(parse_address(formatted, &same_host, &same_port) >= 0);
                assert(streq(host, same_host) && port == same_port);
        }
}

void fuzz_make_seeds(void) {
        fuzz_add_text("1h 30.5min");
        fuzz_add_text("1.5 GiB");
        fuzz_add_text("[::1]:7443");
        fuzz_add_text("key = value");
}
