#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "base/log.h"
#include "base/text.h"

#define LINE_SIZE_MAX 4096

static const char *line_prefix;
static bool use_journal, show_debug;

static bool stderr_is_journal(void) {
        struct stat st;

        if (fstat(STDERR_FILENO, &st) < 0)
                return false;

        _cleanup_free_ char *stream = xasprintf("%ju:%ju", (uintmax_t) st.st_dev, (uintmax_t) st.st_ino);
        return streq(stream, strempty(getenv("JOURNAL_STREAM")));
}

void log_open(const char *prefix) {
        line_prefix = prefix;
        use_journal = prefix && stderr_is_journal();
        show_debug = streq(strempty(getenv("NFLTR_LOG_LEVEL")), "debug");
}

int log_full(int level, const char *agent_id, int error, const char *format, ...) {
        char message[LINE_SIZE_MAX + 2];
        va_list ap;

        if (level == LOG_DEBUG && !show_debug)
                return -abs(error);

        errno = abs(error);
        va_start(ap, format);
        vsnprintf(message, sizeof(message), format, ap);
        va_end(ap);

        _cleanup_free_ char *line = text_line(bytes_from_string(message), LINE_SIZE_MAX);
        const char *agent_separator = agent_id ? ": " : "";

        if (use_journal)
                (void) sd_journal_send("MESSAGE=%s%s%s", strempty(agent_id), agent_separator, line,
                                       "PRIORITY=%d", level, "SYSLOG_IDENTIFIER=%s", line_prefix,
                                       agent_id ? "NFLTR_AGENT_ID=%s" : NULL, agent_id, NULL);
        else
                dprintf(STDERR_FILENO, "%s%s%s%s%s\n", strempty(line_prefix), line_prefix ? ": " : "",
                        strempty(agent_id), agent_separator, line);
        return -abs(error);
}
