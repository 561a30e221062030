#pragma once

#include "hub/bus.h"

/* The tools that look into a workspace. Nothing of that is stored: each call waits for the agent's node. */
int list_files(const ToolCall *t, Error *error);
int read_workspace_file(const ToolCall *t, Error *error);

void inspection_take(Manager *m, const char *node_name, const Channel__Inspected *inspected);
void inspections_node_gone(Manager *m, const char *name);
void inspections_client_gone(Manager *m, const Client *client, const Error *why);
