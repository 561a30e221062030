#pragma once

#include <syslog.h>

#include "base/macro.h"

/* Lines go to the journal if standard error does, and to standard error otherwise, there after @prefix
 * if it is set. Control characters are escaped, so a peer's text is safe to log. */
void log_open(const char *prefix);

/* Returns -|@error|, which is also what %m prints. @agent_id may be NULL. */
int log_full(int level, const char *agent_id, int error, const char *format, ...) _printf_(4, 5);

#define log_debug(...) ((void) log_full(LOG_DEBUG, NULL, 0, __VA_ARGS__))
#define log_info(...) ((void) log_full(LOG_INFO, NULL, 0, __VA_ARGS__))
#define log_warning(...) ((void) log_full(LOG_WARNING, NULL, 0, __VA_ARGS__))
#define log_error(...) ((void) log_full(LOG_ERR, NULL, 0, __VA_ARGS__))
#define log_agent(agent_id, ...) ((void) log_full(LOG_INFO, agent_id, 0, __VA_ARGS__))
#define log_warning_errno(error, ...) negative(log_full(LOG_WARNING, NULL, error, __VA_ARGS__))
#define log_error_errno(error, ...) negative(log_full(LOG_ERR, NULL, error, __VA_ARGS__))
