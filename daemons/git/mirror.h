#pragma once

#include "git/bare.h"

#define ORIGIN_HEAD "refs/origin/HEAD"

/* A bare repository that only gains objects. Sandboxes have its directory mounted, so it is repaired in
 * place. */
typedef struct Mirror {
        const char *path;
        Git git;
        int lock_fd, record_fd;
        /* Kept in MIRROR/record. */
        struct {
                /* Changes are numbered. The two differ after one that failed or was killed. */
                uint64_t begun, finished;
                /* The number of the last successful refresh from the origin. */
                uint64_t refreshed;
                /* Less than this on disk is damage. */
                uint64_t pack_bytes;
        } record;
        /* A refresh began and succeeded while we waited for the lock. */
        bool is_fresh;
} Mirror;

/* Waits for the lock, and clears up after a crash or damage. Call mirror_done() even if it fails. */
int mirror_open(Mirror *m, const char *path, Error *error);
void mirror_done(Mirror *m);
bool mirror_exists(const Mirror *m);

/* Fetches every branch and tag, and HEAD. An absolute @url is a directory from checkout_open(). */
int mirror_refresh(Mirror *m, const char *url, Error *error);
/* @refspecs are separated by spaces. */
int mirror_fetch(Mirror *m, const char *url, const char *refspecs, Error *error);
/* Does nothing if the mirror has @commit. */
int mirror_fetch_commit(Mirror *m, const char *url, const char *commit, Error *error);
int mirror_take_bundle(Mirror *m, const char *file, Error *error);

uint64_t disk_usage(const char *path);
