#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* Runs the git program and waits for it, so a daemon's loop must not use this. */
typedef struct Git {
        /* Optional: where it runs, and KEY=VALUE to add to our environment. */
        const char *directory;
        char **environment;
        /* The code that a failure gets. */
        ErrorCode failure;
} Git;

/* @arguments ends with NULL. Standard input is /dev/null, and standard output goes to @output_fd unless that
 * is negative. A failure quotes the end of standard error. */
int git_run_to(const Git *git, const char *const *arguments, int output_fd, Error *error);
/* Gives standard output, of up to 16 MiB and less its last newline. @ret may be NULL. */
int git_run(const Git *git, const char *const *arguments, char **ret, Error *error);

#define GIT_ARGUMENTS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define GIT(git, ret, error, ...) git_run(git, GIT_ARGUMENTS(__VA_ARGS__), ret, error)
