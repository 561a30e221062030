#pragma once

#include "nfltrctl/client.h"

/* What the verbs of schedules, hooks and monitors share. */

/* Completes a text that the wait had to cut. */
int event_fetch_text(Client *hub, const char *hub_id, Json *event, Error *error);
void event_print(Json *event);

/* Calls @tool for the source that the first operand names, and prints the result for --json. */
int call_source_tool(const Cli *cli, ToolId tool, Json *arguments, Json **ret, Error *error);

/* clang-format off */
#define TRIGGER_OPTIONS \
        { "repo", "URL", "Work in a clone of this" }, \
        { "ref", "REF", "Start from this branch, tag or commit" }, \
        { "mutates-workspace", NULL, "Bring its edits back, for diff and fetch" }, \
        PLACEMENT_OPTIONS, \
        { "request-id", "ID", "With the same id, repeating the command changes nothing" }, \
        { "constraints", "JSON", "Any constraint of spawn_agent" }, \
        HUB_ID_OPTION
/* clang-format on */

/* For a schedule or a hook: adds the operands NAME and PROMPT and those options, and checks all the
 * arguments. */
int trigger_arguments(const Cli *cli, ToolId tool, Json *arguments, Error *error);
