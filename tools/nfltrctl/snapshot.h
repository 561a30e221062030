#pragma once

#include "base/git.h"

/* Makes a commit on @head of the working tree, less what git ignores, that no ref points to. The same
 * content gives the same commit. */
int snapshot_commit(const Git *git, const char *head, char **ret, Error *error);
