#pragma once

#include "nfltrctl/client.h"

/* Joins all pages of a list into one result. */
int fetch_list(const Cli *cli, ToolId tool, const char *key, Json **ret, Error *error);
