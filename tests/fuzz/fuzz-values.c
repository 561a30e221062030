#include "base/bus.h"
#include "base/parse.h"
#include "base/text.h"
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
        assert(name_normalize(text, key) < 0 || name_is_valid(key));

        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, text);
        _cleanup_free_ char *id = bus_object_id(path, HUB_HUBS_PATH);
        assert(streq(id, text));
        free(bus_object_id(text, HUB_HUBS_PATH));

        uint8_t decoded[2];
        if (hex_decode(text, decoded, sizeof(decoded)) >= 0) {
                hex_encode(BYTES_OF(decoded), key);
                assert(strcaseeq(key, text));
        }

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
        fuzz_add_text(HUB_HUBS_PATH "/a_2db");
        fuzz_add_text("0aF9");
}
