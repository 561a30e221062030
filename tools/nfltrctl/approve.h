#pragma once

#include "nfltrctl/cli.h"

/* These run in nfltr-api, since they may sign. */
int run_approve(const Cli *cli, Error *error);
int run_grant(const Cli *cli, Error *error);
