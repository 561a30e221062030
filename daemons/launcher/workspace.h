#pragma once

#include "launcher/account.h"

/* An agent's directory belongs to the launcher. These, inside it, belong to the agent. */
#define WORKSPACE_WORK "workspace"
#define WORKSPACE_HOME "home"
#define WORKSPACE_TMP "tmp"

/* Makes the agent's directory, if it is not there. */
int workspace_create(const char *directory, Error *error);
/* Makes one directory for @account, or gives it back. */
int workspace_make_owned(const char *path, const Account *account, Error *error);
/* Makes what is missing inside the agent's directory. */
int workspace_populate(const char *directory, const Account *account, Error *error);
/* Deletes it, whatever the agent left there. It may be missing. This can take minutes. */
int workspace_remove(const char *directory, Error *error);
