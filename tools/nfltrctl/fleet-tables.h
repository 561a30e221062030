#pragma once

#include "base/json.h"
#include "nfltrctl/table.h"

/* These take arrays as the hub's tools give them. With @is_overview, agents show their hub id and what they
 * are doing. */
void draw_agents(Json *agents, bool is_overview, size_t width, Pen pen);
void draw_nodes(Json *nodes, size_t width, Pen pen);

/* "950", "12.3k", "4.5M" */
char *format_tokens(Json *usage);
/* "$1.23", with a "+" if some of the cost is not known: a turn states its cost only as it ends. */
char *format_cost(Json *usage, bool is_running);
