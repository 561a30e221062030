#include <sys/ioctl.h>
#include <unistr.h>
#include <uniwidth.h>

#include "base/text.h"
#include "nfltrctl/terminal.h"

#define DEFAULT_WIDTH 80
#define LINE_SIZE_MAX (64 * KIB)

bool terminal_is_capable(FILE *file) {
        return isatty(fileno(file)) && !streq(strempty(getenv("TERM")), "dumb");
}

bool terminal_has_colour(FILE *file) {
        return terminal_is_capable(file) && !isempty(getenv("TERM")) && isempty(getenv("NO_COLOR"));
}

size_t terminal_width(FILE *file) {
        struct winsize size;

        return ioctl(fileno(file), TIOCGWINSZ, &size) < 0 ? SIZE_MAX : size.ws_col ?: DEFAULT_WIDTH;
}

Style style_of_state(const char *state) {
        static const struct {
                const char *state;
                Style style;
        } styles[] = {
                { "completed", STYLE_GOOD },  { "connected", STYLE_GOOD },   { "running", STYLE_BUSY },
                { "pending", STYLE_WARNING }, { "draining", STYLE_WARNING }, { "away", STYLE_WARNING },
                { "failed", STYLE_BAD },      { "unreachable", STYLE_BAD },
        };

        for (size_t i = 0; i < ELEMENTSOF(styles); i++)
                if (startswith(strempty(state), styles[i].state))
                        return styles[i].style;
        return STYLE_PLAIN;
}

void print_styled(FILE *file, Style style, const char *text) {
        static const int codes[_STYLE_MAX] = { [STYLE_HEADING] = 1, [STYLE_FAINT] = 2,    [STYLE_GOOD] = 32,
                                               [STYLE_BUSY] = 36,   [STYLE_WARNING] = 33, [STYLE_BAD] = 31 };

        if (style != STYLE_PLAIN && terminal_has_colour(file))
                fprintf(file, "\033[%dm%s\033[0m", codes[style], text);
        else
                fputs(text, file);
}

size_t text_width(const char *text) {
        return u8_strwidth((const uint8_t *) text, "UTF-8");
}

size_t text_fitting_size(const char *text, size_t width) {
        const uint8_t *end = (const uint8_t *) text, *next;
        size_t used = 0;
        ucs4_t c;

        while ((next = u8_next(&c, end)) && (used += MAX(uc_width(c, "UTF-8"), 0)) <= width)
                end = next;
        return (const char *) end - text;
}

char *text_fit(const char *text, size_t width) {
        _cleanup_buffer_ Buffer printable = {};

        text_append_printable(&printable, text_head(bytes_from_string(text), LINE_SIZE_MAX));

        _cleanup_free_ char *line = buffer_take_string(&printable);
        for (char *p = line; (p = strpbrk(p, "\n\t"));)
                *p = ' ';

        if (text_width(line) <= width)
                return TAKE_PTR(line);
        return width == 0 ? xstrdup("") : xasprintf("%.*s…", (int) text_fitting_size(line, width - 1), line);
}

/* A word that is too long stays whole, since it may be a path or a command to copy. */
static size_t line_size(const char *text, size_t width) {
        size_t whole = strcspn(text, "\n"), fitting = text_fitting_size(text, width);

        if (whole <= fitting)
                return whole;

        const char *space = memrchr(text, ' ', fitting + 1);
        return space ? (size_t) (space - text) : strcspn(text, " \n");
}

void print_indented(size_t indent, const char *text) {
        size_t width = MAX(terminal_width(stdout), 2 * indent) - indent;
        _cleanup_buffer_ Buffer printable = {};

        text_append_printable(&printable, text_trim(bytes_from_string(text)));
        for (const char *rest = buffer_string(&printable);; rest++) {
                size_t n = line_size(rest, width);

                printf("%.*s\n", (int) n, rest);
                if (!*(rest += n))
                        return;
                printf("%*s", (int) indent, "");
        }
}

void print_field(size_t indent, const char *label, const char *value) {
        if (isempty(value))
                return;

        printf("%*s: ", (int) indent - 2, label);
        print_indented(indent, value);
}
