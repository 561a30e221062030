#pragma once

#include "base/log-events.h"
#include "base/macro.h"

/* Lines go to the journal if standard error does, and to standard error otherwise, there after @prefix
 * if it is set. Control characters are escaped, so a peer's text is safe to log. */
void log_open(const char *prefix);

/* Returns -|@error|, which is also what %m prints. @agent_id may be NULL. */
int log_full(int level, const char *agent_id, int error, const char *format, ...) _printf_(4, 5);

/* What a record says besides its message. Each string is optional. */
typedef struct Record {
        LogEvent event;
        const char *agent_id, *hub_id;
        /* The machine that it is about, and its account at the relay. */
        const char *machine, *account;
        /* Who asked: a local user, or another machine by its name or else its address. */
        const char *uid, *asked_by;
        /* The name of an error code. */
        const char *reason;
} Record;

/* No prompt, answer or other text of an agent or its user belongs in a record, and so no Error that may
 * quote one. Refusals are rate-limited. For what a store must hold first, see audit.h. */
void log_record(const Record *record, const char *format, ...) _printf_(2, 3);
#define RECORD(event, ...) (&(Record) { EVENT_##event, __VA_ARGS__ })

#define log_debug(...) ((void) log_full(LOG_DEBUG, NULL, 0, __VA_ARGS__))
#define log_info(...) ((void) log_full(LOG_INFO, NULL, 0, __VA_ARGS__))
#define log_warning(...) ((void) log_full(LOG_WARNING, NULL, 0, __VA_ARGS__))
#define log_error(...) ((void) log_full(LOG_ERR, NULL, 0, __VA_ARGS__))
#define log_agent(agent_id, ...) ((void) log_full(LOG_INFO, agent_id, 0, __VA_ARGS__))
#define log_warning_errno(error, ...) negative(log_full(LOG_WARNING, NULL, error, __VA_ARGS__))
