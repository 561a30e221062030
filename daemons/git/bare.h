#pragma once

#include "base/git.h"

/* Makes an empty bare repository, with our settings, in a directory that may exist. HEAD is written last. */
int bare_create(const char *path, bool is_sha256, Error *error);
/* Runs git in the bare repository at @path. */
Git bare_git(const char *path, ErrorCode failure);
void git_done(Git *git);
#define _cleanup_git_ _cleanup_(git_done)

int bare_take_bundle(const Git *git, const char *file, const char *expected, char **ret_tip, Error *error);
/* Puts what we tried before git's words in @error, and the remedy after them. */
int explain(Error *error, const char *remedy, const char *format, ...) _printf_(3, 4);
