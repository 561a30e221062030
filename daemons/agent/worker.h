#pragma once

#include "worker.pb-c.h"

/* Runs one turn, and drops the prompt from @job on the way. Fails only if no outcome could be recorded. */
int worker_run(Worker__Job *job, int spool_fd, int command_fd);
