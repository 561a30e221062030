#pragma once

#include "git/bare.h"

/* The operator's checkout. Another user may own it and agents may have written its configuration, so only
 * commands that run nothing named there are used on it. */

/* For git fetch, in place of plain upload-pack. Allowing no protocol keeps a partial clone from fetching. */
#define CHECKOUT_UPLOAD_PACK \
        "--upload-pack=GIT_ALLOW_PROTOCOL=none git -c safe.directory=\"$NFLTR_CHECKOUT\" upload-pack"

Git checkout_git(const char *path);
/* Gives the git directory to fetch from, and lets CHECKOUT_UPLOAD_PACK read it. */
int checkout_open(const Git *checkout, char **ret_directory, Error *error);
