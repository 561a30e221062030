#pragma once

#include "base/database.h"
#include "hub/engine.h"

/* The engine's model and writes in SQLite. Its store argument is the Database. */
extern const EngineStore store_writes;

int store_open(const char *directory, Database **ret, Error *error);
int store_load(Database *db, Model *model, Error *error);

/* All zeroes if the column holds no key. */
Key row_key(Row *row, int column);
/* NULL if the column is not JSON. */
Json *row_json(Row *row, int column);
/* The node that a turn or a monitor names. */
Node *row_node(Row *row, int column, Model *model);
