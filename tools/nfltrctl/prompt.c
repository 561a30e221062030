#include <termios.h>

#include "base/text.h"
#include "nfltrctl/prompt.h"

#define SECRET_SIZE_MAX (16 * KIB)

char *prompt_line(const char *prompt) {
        _cleanup_free_ char *line = NULL;

        /* What was typed before the owner could read this is no answer to it. */
        (void) fflush(stdout);
        (void) tcflush(STDIN_FILENO, TCIFLUSH);
        fputs(prompt, stderr);
        return getline(&line, &(size_t) { 0 }, stdin) < 0 ? NULL : text_trimmed(line);
}

bool is_word(const char *line, const char *word) {
        return line && (strcaseeq(line, word) || strcaseeq(line, (char[]) { word[0], '\0' }));
}

int prompt_secret(const char *operand, const char *what, const char *question, Buffer *out, Error *error) {
        _cleanup_free_ char *line = NULL;
        struct termios normal, silent;

        if (!streq(operand, "-") || tcgetattr(STDIN_FILENO, &normal) < 0)
                return cli_read_operand(operand, SECRET_SIZE_MAX, what, out, error);

        silent = normal;
        silent.c_lflag = (silent.c_lflag & ~ECHO) | ECHONL;
        (void) tcsetattr(STDIN_FILENO, TCSAFLUSH, &silent);
        fputs(question, stderr);
        if (getline(&line, &(size_t) { 0 }, stdin) > 0)
                buffer_append(out, bytes_from_string(line));
        (void) tcsetattr(STDIN_FILENO, TCSAFLUSH, &normal);
        return 0;
}
