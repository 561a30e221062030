#pragma once

#include "nfltrctl/client.h"

/* The tool fetch_branch. @repo is relative to @directory. */
int fetch_branch(Client *hub, const char *agent, const char *directory, const char *repo, Json **ret,
                 Error *error);
