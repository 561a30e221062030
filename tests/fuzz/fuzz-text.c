#include "base/text.h"
#include "fuzz.h"

void fuzz(Bytes input) {
        size_t size_max = 4 + input.size % 32;
        _cleanup_free_ char *line = text_line(input, size_max);
        _cleanup_buffer_ Buffer valid = {}, printable = {}, again = {};

        assert(strlen(line) <= size_max && text_is_utf8(bytes_from_string(line)) &&
               !strpbrk(line, "\n\r\t\033"));

        text_append_utf8(&valid, input);
        assert(text_is_utf8(buffer_bytes(&valid)) &&
               text_is_utf8(text_head(buffer_bytes(&valid), size_max)));

        text_append_printable(&printable, input);
        text_append_printable(&again, buffer_bytes(&printable));
        assert(strlen(buffer_string(&printable)) == printable.size);
        assert(streq(buffer_string(&printable), buffer_string(&again)));
}

void fuzz_make_seeds(void) {
        fuzz_add_text("\xef\xbb\xbf é😀\r\n\033[0m\xef\xbf\xbf\xed\xa0\x80");
}
