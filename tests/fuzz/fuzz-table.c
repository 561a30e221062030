/* Whatever is in its cells, a table is printable and fits. */

#include "base/text.h"
#include "fuzz.h"
#include "nfltrctl/table.h"

static size_t width, used;

static void pen(Style style, const char *text) {
        _cleanup_buffer_ Buffer printable = {};

        text_append_printable(&printable, bytes_from_string(text));
        used = streq(text, "\n") ? 0 : used + text_width(text);
        assert(streq(buffer_string(&printable), text) && used <= width);
}

void fuzz(Bytes input) {
        static const Column columns[] = {
                { "A" }, { "B", 4, 1, .is_number = true }, { "C", 6, .is_optional = true }, {}
        };
        _cleanup_free_ char *text = fuzz_string(input);
        _cleanup_(table_done) Table table = table_new(columns);
        char *rest = text;

        width = input.size > 0 ? input.data[0] : 0;
        while (rest)
                table_add(&table, (const char *[]) { strsep(&rest, ","), "12345678", rest });
        table_draw(&table, width, pen);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("\024日本語,é😀\t\033[2J\xc2\x9b,\xff");
}
