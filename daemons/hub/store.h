#pragma once

#include "base/database.h"
#include "hub/engine.h"

/* The engine's model and writes in SQLite. Its store argument is the Database. */
extern const EngineStore store_writes;

int store_open(const char *directory, Database **ret, Error *error);
int store_load(Database *db, Model *model, Error *error);

/* All zeroes if the column holds no key. */
Key row_key(Row *row, int column);
