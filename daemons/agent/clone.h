#pragma once

#include "base/error.h"
#include "worker.pb-c.h"

/* The state that says that the set-up command has succeeded in this clone. */
#define STATE_SET_UP "set-up"

/* Makes the working directory the agent's clone, unless it is that already. */
int clone_prepare(const Worker__Job *job, Error *error);
/* False if the workspace has never been ready for the agent. */
bool clone_is_ready(void);
/* The paths of the operator's files, which must stay out of every result. */
char **clone_private_paths(const Worker__Checkout *checkout);
/* Puts the clone on @branch at @commit, with @index, whatever the agent left it in the middle of. */
int clone_adopt(const char *branch, const char *commit, const char *index, Error *error);

/* Copies an index with its time, by which git tells which entries it cannot trust. */
int index_copy(const char *from, const char *to);
