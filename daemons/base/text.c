#include <ctype.h>
#include <unistr.h>

#include "base/text.h"

#define ELLIPSIS "…"
#define REPLACEMENT "\xef\xbf\xbd"

size_t text_ascii_size(Bytes text) {
        const uint64_t ones = UINT64_MAX / 0xff;
        size_t n = 0;

        /* Eight at a time. Adding one sets the top bit of DEL. */
        for (uint64_t word; n + sizeof(word) <= text.size; n += sizeof(word)) {
                memcpy(&word, text.data + n, sizeof(word));
                if ((word | (word + ones)) & (0x80 * ones))
                        break;
        }
        while (n < text.size && text.data[n] < 0x7f)
                n++;
        return n;
}

bool text_is_utf8(Bytes text) {
        text = bytes_skip(text, text_ascii_size(text));
        return text.size == 0 || !u8_check(text.data, text.size);
}

void text_append_utf8(Buffer *out, Bytes text) {
        while (text.size > 0) {
                const uint8_t *bad = u8_check(text.data, text.size);
                size_t n_good = bad ? (size_t) (bad - text.data) : text.size;

                buffer_append(out, bytes_head(text, n_good));
                if (!bad)
                        return;
                buffer_append(out, bytes_from_string(REPLACEMENT));
                text = bytes_skip(text, n_good + 1);
        }
}

bool text_is_printable(uint32_t c) {
        bool noncharacter = (c >= 0xfdd0 && c <= 0xfdef) || (c & 0xfffe) == 0xfffe;
        bool control = (c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7f && c < 0xa0);
        bool reorders = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);

        return !control && !reorders && !noncharacter;
}

void text_append_printable(Buffer *out, Bytes text) {
        while (text.size > 0) {
                ucs4_t c;
                int n = u8_mbtoucr(&c, text.data, text.size);

                if (n < 0)
                        buffer_append(out, bytes_from_string(REPLACEMENT));
                else if (text_is_printable(c))
                        buffer_append(out, bytes_head(text, n));
                else if (c != '\r' || text.size == 1 || text.data[1] != '\n')
                        buffer_printf(out, c < 0x100 ? "\\x%02x" : "\\u%04x", (unsigned) c);
                text = bytes_skip(text, MAX(n, 1));
        }
}

Bytes text_whole_characters(Bytes text) {
        for (size_t n = 1; n <= MIN(text.size, (size_t) 3); n++) {
                ucs4_t c;

                if (u8_mbtoucr(&c, text.data + text.size - n, n) == -2)
                        return bytes_head(text, text.size - n);
        }
        return text;
}

Bytes text_head(Bytes text, size_t size_max) {
        return text.size <= size_max ? text : text_whole_characters(bytes_head(text, size_max));
}

char *text_line(Bytes text, size_t size_max) {
        Buffer line = {};

        assert(size_max > strlen(ELLIPSIS));

        text = text_trim(text);
        text_append_printable(&line, text_head(text, size_max));
        for (size_t i = 0; i < line.size; i++)
                if (line.memory[i] == '\n' || line.memory[i] == '\t')
                        line.memory[i] = ' ';

        if (line.size > size_max || text.size > size_max) {
                line.size = text_head(buffer_bytes(&line), size_max - strlen(ELLIPSIS)).size;
                buffer_append(&line, bytes_from_string(ELLIPSIS));
        }
        return buffer_take_string(&line);
}

Bytes text_skip_bom(Bytes text) {
        return text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? bytes_skip(text, 3) : text;
}

static bool is_space(uint8_t c) {
        return c != '\0' && strchr(WHITESPACE, c);
}

Bytes text_trim(Bytes text) {
        text = text_skip_bom(text);
        while (text.size > 0 && is_space(text.data[0]))
                text = bytes_skip(text, 1);
        while (text.size > 0 && is_space(text.data[text.size - 1]))
                text.size--;
        return text;
}

char *text_trimmed(const char *s) {
        Bytes trimmed = text_trim(bytes_from_string(s));

        return xstrndup((const char *) trimmed.data, trimmed.size);
}

void hex_encode(Bytes bytes, char *out) {
        static const char digits[] = "0123456789abcdef";

        for (size_t i = 0; i < bytes.size; i++) {
                *out++ = digits[bytes.data[i] >> 4];
                *out++ = digits[bytes.data[i] & 15];
        }
        *out = '\0';
}

/* Of either case. */
static unsigned hex_digit_value(char digit) {
        return (digit & 15) + (digit > '9' ? 9 : 0);
}

int hex_decode(const char *hex, uint8_t *out, size_t size) {
        if (strlen(hex) != 2 * size || strspn(hex, "0123456789abcdefABCDEF") != 2 * size)
                return -EINVAL;

        for (size_t i = 0; i < size; i++)
                out[i] = hex_digit_value(hex[2 * i]) << 4 | hex_digit_value(hex[2 * i + 1]);
        return 0;
}

char *percent_encode(const char *text) {
        Buffer out = {};

        for (const uint8_t *p = (const uint8_t *) text; *p; p++)
                buffer_printf(&out, isascii(*p) && isprint(*p) && *p != '%' ? "%c" : "%%%02X", *p);
        return buffer_take_string(&out);
}

void percent_decode(char *text) {
        char *out = text;

        for (; *text; out++)
                if (text[0] == '%' && text[1] &&
                    hex_decode((char[]) { text[1], text[2], '\0' }, (uint8_t *) out, 1) >= 0)
                        text += 3;
                else
                        *out = *text++;
        *out = '\0';
}
