#pragma once

#include "base/error.h"

/* Stands in for the worker under `nfltrctl node exec`. @fds are those of OPERATION_EXEC. Returns the
 * command's exit status as a shell would, early if the caller or the launcher hangs up. Whatever still runs
 * then ends with this process. */
int command_run(const int *fds, int launcher_fd, char **environment, Error *error);
