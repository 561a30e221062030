#pragma once

#include "base/macro.h"

/* For a daemon, which has another current directory. It resolves no symbolic link. */
char *path_absolute(const char *path);
/* What @pattern, with wildcards and braces, matches in @directory, whose name is no pattern. */
char **paths_matching(const char *directory, const char *pattern);
