#include "fuzz.h"
#include "net/key-file.h"

void fuzz(Bytes input) {
        KeyFile file, again;
        Error error;

        if (key_file_parse(input, &file, &error) < 0)
                return;

        _cleanup_free_ char *text = key_file_format(&file);

        assert(key_file_parse(bytes_from_string(text), &again, &error) >= 0);
        assert(key_equal(&file.key, &again.key) && key_equal(&file.relay.pin, &again.relay.pin));
        assert(streq(file.relay.host, again.relay.host) && file.relay.port == again.relay.port &&
               file.relay.is_pinned == again.relay.is_pinned);
}

void fuzz_make_seeds(void) {
        const KeyFile files[] = { { { "relay", 443 } }, { { "::1", 7443, true, { { 1 } } }, { { 2 } } } };

        for (size_t i = 0; i < ELEMENTSOF(files); i++) {
                _cleanup_free_ char *text = key_file_format(&files[i]);

                fuzz_add_text(text);
        }
}
