#pragma once

#include <libsmartcols.h>

#include "base/macro.h"

typedef struct libscols_table Table;
DEFINE_CLEANUP(Table *, scols_unref_table)

Table *table_new(const char *headings);
void table_add(Table *table, const char *const *cells);
