#include "agent/claude-lines.h"
#include "base/bounds.h"
#include "base/text.h"

#define LINE_SIZE_MAX (3 * ANSWER_SIZE_MAX)
/* Parsed, each value takes up to a kilobyte. */
#define VALUES_MAX 50000
/* More than the log shows of anything but the assistant's text. */
#define SHORT_STRING_SIZE (4 * KIB)

static bool strip_suffix(Bytes *text, const char *suffix) {
        Bytes trimmed = text_trim(*text);
        size_t n = strlen(suffix);

        if (trimmed.size < n || memcmp(trimmed.data + trimmed.size - n, suffix, n) != 0)
                return false;

        *text = bytes_head(trimmed, trimmed.size - n);
        return true;
}

static void begin_string(LineReader *reader) {
        Bytes before = buffer_bytes(&reader->line);

        before = bytes_skip(before, before.size - MIN(before.size, (size_t) 32));
        bool may_be_answer = strip_suffix(&before, ":") &&
                             (strip_suffix(&before, "\"text\"") || strip_suffix(&before, "\"result\""));

        reader->in_string = true;
        reader->string_cut = false;
        reader->string_room = may_be_answer ? ANSWER_SIZE_MAX + 1 : SHORT_STRING_SIZE;
}

/* Returns whether to keep @c. An escape counts as one byte, which is the least that it can stand for. */
static bool scan_string(LineReader *reader, uint8_t c) {
        if (reader->escape_left > 0) {
                reader->escape_left = c == 'u' ? 4 : reader->escape_left - 1;
                return !reader->string_cut;
        }
        if (c == '"') {
                reader->in_string = false;
                return true;
        }

        if (c == '\\')
                reader->escape_left = 1;
        if (reader->string_room > 0)
                reader->string_room--;
        else if ((c & 0xc0) != 0x80)
                reader->string_cut = true;
        return !reader->string_cut;
}

static void scan(LineReader *reader, uint8_t c) {
        if (reader->in_string) {
                if (!scan_string(reader, c))
                        return;
        } else if (c == '"')
                begin_string(reader);
        else if (c == ',' || c == '[' || c == '{')
                reader->n_values++;

        *buffer_reserve(&reader->line, 1) = c;
        reader->line.size++;

        if (reader->line.size > LINE_SIZE_MAX || reader->n_values > VALUES_MAX) {
                buffer_done(&reader->line);
                reader->too_large = true;
        }
}

bool line_reader_feed(LineReader *reader, Bytes *input) {
        const uint8_t *end = memchr(input->data, '\n', input->size);
        size_t n = end ? (size_t) (end - input->data) : input->size;

        for (size_t i = 0; i < n && !reader->too_large; i++)
                scan(reader, input->data[i]);

        *input = bytes_skip(*input, end ? n + 1 : n);
        return end;
}

void line_reader_reset(LineReader *reader) {
        buffer_done(&reader->line);
        *reader = (LineReader) {};
}
