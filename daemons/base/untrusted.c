#include "base/untrusted.h"

#define OPENING "<<<untrusted-content>>>"
#define CLOSING "<<<end-untrusted-content>>>"
#define STEM "untrusted-content>"

/* A backslash before the ">" keeps the text readable and the marker out of it. */
void text_append_untrusted(Buffer *out, Bytes text) {
        size_t n = strlen(STEM), copied = 0;

        buffer_printf(out, OPENING "\n");
        for (size_t end = n; end <= text.size; end++)
                if (text.data[end - 1] == '>' &&
                    strncasecmp((const char *) text.data + end - n, STEM, n) == 0) {
                        buffer_append(out, BYTES(text.data + copied, end - 1 - copied));
                        buffer_printf(out, "\\");
                        copied = end - 1;
                }
        buffer_append(out, bytes_skip(text, copied));
        buffer_printf(out, "\n" CLOSING);
}
