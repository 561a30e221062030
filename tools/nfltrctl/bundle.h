#pragma once

#include "base/git.h"
#include "nfltrctl/client.h"

/* Sends as much of @commit's history as the hub's bundles for @local_id lack, which may be none. */
int bundle_send(Client *hub, const Git *git, const char *local_id, const char *commit, Error *error);
/* Returns a file with no name, on disk, since a bundle can be larger than memory. */
int open_scratch_file(Error *error);
