#pragma once

#include "base/macro.h"

/* The limits that more than one program enforces. docs/limits.md states them for users. */
#define PROMPT_SIZE_MAX (4 * MIB)
#define ANSWER_SIZE_MAX (16 * MIB)
/* Past this the worker ends the log with a line that says so. The answer is not affected. */
#define LOG_SIZE_MAX (64 * MIB)

/* Of one Output, one encoded Event, and a turn's whole spool. */
#define OUTPUT_SIZE_MAX (64 * KIB)
#define EVENT_SIZE_MAX (OUTPUT_SIZE_MAX + 4 * KIB)
#define SPOOL_SIZE_MAX (128 * MIB)

#define ACTIVITY_SIZE_MAX 200
#define ERROR_SIZE_MAX 2000
#define CREDENTIAL_SIZE_MAX 4096
#define AGENTS_PER_NODE_MAX 4096
