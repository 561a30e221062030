#include <stdarg.h>
#include <sys/stat.h>

#include "base/text.h"
#include "nfltrctl/output.h"

void print_json(Json *value) {
        _cleanup_free_ char *escaped = isatty(STDOUT_FILENO) ? json_format_for_bus(value) : NULL;

        puts(escaped ?: json_format(value));
}

void print_text(FILE *file, Bytes text) {
        _cleanup_buffer_ Buffer printable = {};

        if (isatty(fileno(file))) {
                text_append_printable(&printable, text);
                text = buffer_bytes(&printable);
        }
        (void) fwrite(text.data, 1, text.size, file);
}

void print_note(const char *format, ...) {
        _cleanup_buffer_ Buffer printable = {};
        char note[2 * ERROR_SIZE_MAX];
        va_list ap;

        va_start(ap, format);
        vsnprintf(note, sizeof(note), format, ap);
        va_end(ap);

        text_append_printable(&printable, bytes_from_string(note));
        (void) fflush(stdout);
        fprintf(stderr, "%s\n", buffer_string(&printable));
}

void keep_output_private(void) {
        struct stat st;

        if (fstat(STDOUT_FILENO, &st) >= 0 && S_ISREG(st.st_mode) && fchmod(STDOUT_FILENO, 0600) < 0)
                print_note("Cannot keep other users from reading the output: %m.");
}

int flush_output(Error *error) {
        if (fflush(stdout) != 0 || ferror(stdout))
                return negative(error_set_full(error, ERROR_INTERNAL, EIO, "Cannot write the output: %s.",
                                               strerror(errno)));
        return 0;
}
