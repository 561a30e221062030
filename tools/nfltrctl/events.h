#pragma once

#include "nfltrctl/client.h"

/* What the verbs of schedules, hooks and monitors share. */

/* Completes a text that the wait had to cut. */
int event_fetch_text(Client *hub, const char *hub_id, Json *event, Error *error);
void event_print(Json *event);

/* Calls @tool for the source that the first operand names, and prints the result for --json. */
int call_source_tool(const Cli *cli, ToolId tool, Json *arguments, Json **ret, Error *error);
