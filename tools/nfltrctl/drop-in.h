#pragma once

#include "base/error.h"

/* Makes @directory/@name hold @text, or deletes it if that is NULL. Returns 1 if that is a change. */
int drop_in_update(const char *directory, const char *name, const char *text, Error *error);
