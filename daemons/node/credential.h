#pragma once

#include "base/error.h"

/* The model's key or token, in a file of the node's state directory. */

/* Takes it as a person would paste it, and gives what it has stored. */
int credential_store(const char *directory, const char *typed, char **ret, Error *error);
/* NULL if there is none. */
char *credential_load(const char *directory);
