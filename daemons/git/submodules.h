#pragma once

#include "git/mirror.h"

/* Fetches the submodules of @commit, and theirs. Relative addresses start from @url, which may be NULL. */
int submodules_fetch(Mirror *m, const char *url, const char *commit, char *const *allowed, Error *error);
/* As git reads @url. Returns NULL for a relative address that leads nowhere. @parent may be NULL. */
char *submodule_url(const char *parent, const char *url);
