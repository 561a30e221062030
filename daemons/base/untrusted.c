#include "base/untrusted.h"

#define UNTRUSTED "untrusted-content"
#define OWNER "owner-message"

static bool ends_with(Bytes text, const char *stem) {
        return text.size >= strlen(stem) &&
               strncasecmp((const char *) text.data + text.size - strlen(stem), stem, strlen(stem)) == 0;
}

/* A backslash before the ">" keeps the text readable and both kinds of marker out of it. */
static void append_framed(Buffer *out, const char *marker, Bytes text) {
        size_t copied = 0;

        buffer_printf(out, "<<<%s>>>\n", marker);
        for (size_t i = 0; i < text.size; i++)
                if (text.data[i] == '>' &&
                    (ends_with(bytes_head(text, i), UNTRUSTED) || ends_with(bytes_head(text, i), OWNER))) {
                        buffer_append(out, BYTES(text.data + copied, i - copied));
                        buffer_printf(out, "\\");
                        copied = i;
                }
        buffer_append(out, bytes_skip(text, copied));
        buffer_printf(out, "\n<<<end-%s>>>", marker);
}

void text_append_untrusted(Buffer *out, Bytes text) {
        append_framed(out, UNTRUSTED, text);
}

void text_append_from_owner(Buffer *out, Bytes text) {
        append_framed(out, OWNER, text);
}
