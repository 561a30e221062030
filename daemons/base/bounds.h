#pragma once

#include "base/macro.h"

/* The limits that more than one program enforces. docs/limits.md states them for users. */
#define PROMPT_SIZE_MAX (4 * MIB)
#define ANSWER_SIZE_MAX (16 * MIB)
/* Past this the worker ends the log with a line that says so. The answer is not affected. */
#define LOG_SIZE_MAX (64 * MIB)

/* Of a turn's patch, and of its bundle. */
#define EDITS_SIZE_MAX (64 * MIB)
/* Of one bundle that a local repository is sent in. */
#define BUNDLE_SIZE_MAX (2048 * MIB)
/* A longer message is not steered into a live session, but starts the next turn. */
#define STEER_SIZE_MAX (48 * KIB)
/* Of all the files that CopyFiles= names for one repository. */
#define COPIED_FILES_SIZE_MAX MIB

/* Of one Output, one encoded Event, and a turn's whole spool. */
#define OUTPUT_SIZE_MAX (64 * KIB)
#define EVENT_SIZE_MAX (OUTPUT_SIZE_MAX + 4 * KIB)
#define SPOOL_SIZE_MAX (256 * MIB)

/* Of a monitor: a line before it is cut and with the note that says so, the lines in one event, and what
 * waits in its spool. That starts with the count of dropped lines. */
#define MONITOR_LINE_MAX (4 * KIB)
#define CUT_LINE_SIZE_MAX (MONITOR_LINE_MAX + 64)
#define LINES_PER_EVENT_MAX 64
#define MONITOR_BACKLOG_MAX (16 * MIB)
#define MONITOR_HEADER_SIZE sizeof(uint64_t)
#define MONITORS_PER_NODE_MAX 64

/* Of one look into a workspace. */
#define LOOK_SIZE_MAX (512 * KIB)
#define LOOK_ENTRIES_MAX 256

/* What the owner is shown whole: a question, a prompt for a grant, or a paused tool's input. */
#define PETITION_SIZE_MAX (16 * KIB)
#define ASKS_PER_TURN_MAX 16
#define ASKED_TOOL_SIZE_MAX 200

#define ACTIVITY_SIZE_MAX 200
#define ERROR_SIZE_MAX 2000
#define CREDENTIAL_SIZE_MAX 4096
#define TURNS_PER_AGENT_MAX 1000
#define AGENTS_PER_NODE_MAX 4096
#define LABELS_MAX 64
#define LABEL_VALUE_SIZE_MAX 256
