#pragma once

#include "git/mirror.h"

/* Fetches the submodules of @commit, and theirs. Relative addresses start from @url, which may be NULL. */
int submodules_fetch(Mirror *m, const char *url, const char *commit, char *const *allowed, Error *error);
/* As git reads @url. Returns NULL for a relative address that leads nowhere. @parent may be NULL. */
char *submodule_url(const char *parent, const char *url);
/* @settings are the lines of `git config --list` for .gitmodules. If @setting gives a submodule's path,
 * returns its address as written there, or else NULL. */
const char *submodule_address(char *const *settings, const char *setting, const char **ret_path);
