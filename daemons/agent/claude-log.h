#pragma once

#include "base/json.h"

/* Turns Claude Code's content blocks into text for people. */

/* "Bash: make test", in at most ACTIVITY_SIZE_MAX bytes. */
char *claude_describe_tool_use(Json *block);
char *claude_describe_call(const char *tool, Json *input, size_t size_max);

/* Appends whole lines, or nothing for a block that is of no interest. */
void claude_log_block(Buffer *log, Json *block, bool of_subagent);
