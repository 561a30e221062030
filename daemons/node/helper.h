#pragma once

#include "base/clock.h"
#include "git.pb-c.h"

/* One run of nfltr-git, which does all that would block the node. */
typedef struct Helper Helper;

/* Never called from within helper_start(). It must free the helper. */
typedef void (*HelperHandler)(const Git__Reply *reply, void *userdata);

Helper *helper_start(sd_event *event, const Git__Request *request, HelperHandler handler, void *userdata);
/* Kills it, with all that it has started. */
Helper *helper_free(Helper *helper);

/* Deletes a tree in the background. */
void helper_remove(sd_event *event, const char *path);
