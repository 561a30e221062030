#pragma once

#include "base/database.h"
#include "node/ledger.h"

/* The ledger in SQLite. Its store argument is the Database. */
extern const LedgerStore store_writes;

int store_open(const char *directory, Database **ret, Error *error);
/* Reads the ledger's id and adopts its open turns. */
int store_load(Database *db, Ledger *ledger, Error *error);
