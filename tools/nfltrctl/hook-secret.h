#pragma once

#include "nfltrctl/client.h"

/* A hook's secret is kept from whoever reads a tool's result. This moves it between the hub and a file of
 * the caller's, if @tool has made or revoked a hook, and sets secret_file in @result. */
int hook_secret_follow(Client *hub, const char *hub_id, ToolId tool, Json *result, Error *error);
int hook_secret_read(Client *hub, const char *hub_id, const char *name, bool is_for_curl, char **ret,
                     Error *error);
