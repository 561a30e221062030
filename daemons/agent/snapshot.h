#pragma once

#include "agent/plumbing.h"

/* A second git directory over a working tree, with a copy of its index and nothing of its configuration. So
 * no hook, filter or diff driver of the agent's runs, no lock is in the way, and neither index nor refs
 * change. Zero-initialise it. */
typedef struct Snapshot {
        /* In the second directory, and in the real one. The latter is only for reading refs. */
        Git git, real;
        char *scratch, *index;
        /* NULL if there is no commit yet. */
        char *head;
        char *empty_tree;
        /* Set by snapshot_write(). */
        char *tree;
} Snapshot;

/* New objects go to the directory @objects, or to the repository if that is NULL. @directory must outlive
 * it. */
int snapshot_open(Snapshot *s, const char *directory, const char *objects, Error *error);
void snapshot_done(Snapshot *s);

/* Brings the index up to the working tree. A repository inside it is taken as ordinary files, except, with
 * @ret_submodules, one that .gitmodules or @base has. Those are listed there. */
int snapshot_stage(Snapshot *s, const char *base, char ***ret_submodules, Error *error);
/* Writes the tree, with @private_paths as @base has them. */
int snapshot_write(Snapshot *s, const char *base, char *const *private_paths, Error *error);

int snapshot_set_gitlink(Snapshot *s, const char *path, const char *commit, Error *error);
/* What @base pins at @path, or NULL. */
char *snapshot_pinned(Snapshot *s, const char *base, const char *path);
