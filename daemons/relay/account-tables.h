#pragma once

#include "base/database.h"
#include "relay/store.h"

/* The rows of machines, invitations and shared tickets. store.c says when a job runs and commits. */

extern const char *const relay_migrations[];

void account_tables_load(Database *db, MachineVisitor visit, void *userdata);
/* Any job but STORE_MAIL. */
int account_tables_run(Database *db, StoreJob *job, Error *error);
