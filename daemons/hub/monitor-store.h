#pragma once

#include "hub/monitors.h"
#include "hub/store.h"

/* The part of the store that holds monitors. The void pointers are the Database. */
void save_monitor(void *db, const Monitor *monitor, bool is_new);
void delete_monitor(void *db, const Monitor *monitor);
/* Returns false if the row makes no sense. */
bool load_monitor(Row *row, Model *model);
