#pragma once

#include "base/git.h"

/* What the worker's uses of git share. All of it blocks, so it runs in a child that the worker can kill. */

/* Keeps the agent's own settings from every git that this process runs, and names the committer. */
void git_isolate(const char *agent_id);
/* The directories that hold the mirror's objects, each followed by @terminator. */
char *mirror_object_directories(char terminator);

/* For output whose records end in NUL. */
int git_list(const Git *git, const char *const *arguments, Buffer *ret, Error *error);
#define GIT_LIST(git, ret, error, ...) git_list(git, GIT_ARGUMENTS(__VA_ARGS__), ret, error)
#define RECORD_FOREACH(record, buffer)                                                              \
        for (const char *record = buffer_string(buffer), *record##_end = (record) + (buffer)->size; \
             (record) < record##_end; (record) += strlen(record) + 1)

/* These take a record of `git ls-files --stage`: "MODE ID STAGE\tPATH". */
const char *entry_path(const char *entry);
char *entry_id(const char *entry);

/* @text is a .gitattributes file. */
bool attributes_use_lfs(const char *text);

/* Whether git succeeds and prints something. */
#define GIT_FINDS(git, ...) git_finds(git, GIT_ARGUMENTS(__VA_ARGS__))
bool git_finds(const Git *git, const char *const *arguments);
