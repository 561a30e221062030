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
        /* Optional: its standard input, in place of /dev/null. */
        int input_fd;
} Git;

/* @arguments ends with NULL. Standard output goes to @output_fd unless that is negative. A failure quotes
 * the end of standard error. */
int git_run_to(const Git *git, const char *const *arguments, int output_fd, Error *error);
/* Gives standard output, of up to 16 MiB and less its last newline. @ret may be NULL. */
int git_run(const Git *git, const char *const *arguments, char **ret, Error *error);

#define GIT_ARGUMENTS(...) ((const char *const[]) { __VA_ARGS__, NULL })
#define GIT(git, ret, error, ...) git_run(git, GIT_ARGUMENTS(__VA_ARGS__), ret, error)

/* Gives those of @commits, which are full ids, that the repository has. */
int git_known_commits(const Git *git, char *const *commits, char ***ret, Error *error);
bool git_has_commit(const Git *git, const char *commit);
/* The URL of the remote "origin", less any password. NULL if there is none, or none that has a name. */
char *git_origin(const Git *git);
char *git_origin_from(const char *configured);
/* The canonical name of the origin of the checkout at git->directory, or else "local/BASENAME". */
char *git_checkout_name(const Git *git);

/* Adds the commits that a bundle builds on and those that it ends in, and leaves @fd at its pack. */
int git_read_bundle_header(int fd, char ***bases, char ***tips);
/* Stores the objects of the bundle in the file @fd, and changes no ref. With @expected the bundle is not
 * trusted: it must end in that commit, and every object is checked. Returns -ENOENT if the repository lacks
 * a commit that the bundle builds on. @ret_tip may be NULL. */
int git_take_bundle(const Git *git, int fd, const char *expected, char **ret_tip, Error *error);

#define GITLINK_MODE "160000"
/* The commit in a line of `git ls-tree`, or NULL if that is no submodule's. */
char *git_gitlink_commit(const char *tree_entry);
