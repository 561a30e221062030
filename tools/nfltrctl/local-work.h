#pragma once

#include "base/git.h"
#include "nfltrctl/client.h"

/* Gives the top of the repository that holds @typed, which is relative to @directory. */
int repository_find(const char *directory, const char *typed, char **ret, Error *error);

/* If the workspace in @constraints is a path, gives the hub the commits that it lacks and makes the
 * workspace name them. *@ret_note is set if edits stay behind. */
int local_work_send(Client *hub, Json *constraints, const char *directory, char **ret_note, Error *error);
