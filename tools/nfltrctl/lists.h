#pragma once

#include "nfltrctl/client.h"
#include "nfltrctl/table.h"

/* Prints all pages of a list as JSON, as a table, or as the note that it is empty. */
int print_list(const Cli *cli, ToolId tool, const char *key, const Column *columns,
               void (*add_row)(Table *table, Json *entry), const char *if_empty, Error *error);
