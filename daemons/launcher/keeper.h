#pragma once

#include <signal.h>

#include "base/error.h"

/* Makes a keeper end its turn. */
#define KEEPER_SIGNAL SIGUSR1

/* Stands in for the PID namespace that Sandbox=none lacks. Returns only in a new child, which is to become
 * the worker. The caller stays behind, and kills all its descendants when that child exits. */
int keeper_fork(Error *error);
