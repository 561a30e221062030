#pragma once

#include "base/error.h"
#include "base/repository.h"
#include "worker.pb-c.h"

/* An agent's edits. The two files are the caller's. */
typedef struct Edits {
        int patch_fd, bundle_fd;
        /* The patch is whole and not empty. With a commit, so is the bundle. */
        bool has_patch;
        char base[COMMIT_SIZE], commit[COMMIT_SIZE];
} Edits;

/* In a shared checkout: notes how the turn finds it. */
int edits_mark_start(const Worker__Job *job, Error *error);
/* Fills @edits as far as it can, even if it fails. If the turn @completed, they also become the clone's
 * branch. */
int edits_collect(const Worker__Job *job, bool completed, Edits *edits, Error *error);
