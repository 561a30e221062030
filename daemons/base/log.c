#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/journal.h"
#include "base/log.h"
#include "base/text.h"

#define LINE_SIZE_MAX 4096
#define FIELD_SIZE_MAX 256
#define REFUSALS_PER_MINUTE_MAX 30

static const struct {
        const char *id;
        int level;
} events[] = { [EVENT_NONE] = { NULL, LOG_INFO },
#define X(constant, id, level, ...) [EVENT_##constant] = { id, level },
               LOG_EVENT_CATALOGUE(X)
#undef X
};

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

/* One line, so that no value can start a field of its own. */
static void add_field(Buffer *entry, const char *name, const char *value, size_t size_max) {
        if (isempty(value))
                return;

        _cleanup_free_ char *line = text_line(bytes_from_string(value), size_max);
        buffer_printf(entry, "%s=%s\n", name, line);
}

static void write_record(int level, const Record *r, const char *format, va_list ap) {
        _cleanup_buffer_ Buffer entry = {};
        char message[LINE_SIZE_MAX + 2];
        int n = r->agent_id ? sprintf(message, "%.64s: ", r->agent_id) : 0;

        vsnprintf(message + n, sizeof(message) - n, format, ap);
        if (!use_journal) {
                _cleanup_free_ char *line = text_line(bytes_from_string(message), LINE_SIZE_MAX);

                buffer_printf(&entry, "%s%s%s\n", strempty(line_prefix), line_prefix ? ": " : "", line);
                (void) write_all(STDERR_FILENO, buffer_bytes(&entry));
                return;
        }

        buffer_printf(&entry, "PRIORITY=%d\nSYSLOG_IDENTIFIER=%s\n", level, line_prefix);
        add_field(&entry, "MESSAGE", message, LINE_SIZE_MAX);
        add_field(&entry, "MESSAGE_ID", events[r->event].id, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_AGENT_ID", r->agent_id, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_HUB_ID", r->hub_id, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_MACHINE", r->machine, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_ACCOUNT", r->account, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_UID", r->uid, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_ASKED_BY", r->asked_by, FIELD_SIZE_MAX);
        add_field(&entry, "NFLTR_REASON", r->reason, FIELD_SIZE_MAX);
        journal_send(buffer_bytes(&entry));
}

int log_full(int level, const char *agent_id, int error, const char *format, ...) {
        va_list ap;

        if (level == LOG_DEBUG && !show_debug)
                return -abs(error);

        errno = abs(error);
        va_start(ap, format);
        write_record(level, RECORD(NONE, agent_id), format, ap);
        va_end(ap);
        return -abs(error);
}

typedef struct Allowance {
        usec_t ends;
        uint64_t n_records;
} Allowance;

static bool is_within(Allowance *a) {
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (now >= a->ends) {
                if (a->n_records > REFUSALS_PER_MINUTE_MAX)
                        log_record(RECORD(LEFT_OUT), "%" PRIu64 " refusals were left out.",
                                   a->n_records - REFUSALS_PER_MINUTE_MAX);
                *a = (Allowance) { now + USEC_PER_MINUTE };
        }
        if (++a->n_records == REFUSALS_PER_MINUTE_MAX + 1)
                log_record(RECORD(LEFT_OUT), "Too many refusals. Leaving them out for up to a minute.");
        return a->n_records <= REFUSALS_PER_MINUTE_MAX;
}

void log_record(const Record *record, const char *format, ...) {
        /* Apart, so that strangers cannot crowd out the refusals of members. */
        static Allowance refused, denied;
        va_list ap;

        if ((record->event == EVENT_REFUSED && !is_within(&refused)) ||
            (record->event == EVENT_DENIED && !is_within(&denied)))
                return;

        va_start(ap, format);
        write_record(events[record->event].level, record, format, ap);
        va_end(ap);
}
