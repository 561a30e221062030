#pragma once

#include "nfltrctl/client.h"
#include "nfltrctl/table.h"

/* Which rows of a list to show. */
typedef struct Window {
        uint32_t first, size;
} Window;

#define WHOLE_LIST ((Window) { 0, UINT32_MAX })

/* Gives the result of the hub's Overview. */
int overview_fetch(Client *hub, Window nodes, Window agents, Json **ret, Error *error);
uint32_t overview_count_agents(Json *overview);
/* Appends such as ", 2 monitors, 1 hook", for one hub id or, with NULL, for all. */
void overview_append_sources(Buffer *out, Json *sources, const char *hub_id);
/* The totals, on one line. */
void overview_draw_summary(Json *overview, size_t width, Pen pen);
/* Why the hub is not connected, or NULL. */
const char *overview_problem(Json *overview);
