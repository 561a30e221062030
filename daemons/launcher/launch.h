#pragma once

#include "launcher/child.h"
#include "launcher/request.h"
#include "launcher/sandbox.h"

/* Forks a child that builds a sandbox round the agent's @directory, and then is the worker, runs a command
 * or reports as a probe. It starts no other process until child_release() gives it the request's
 * descriptors. */
int launch_fork(const Sandbox *sandbox, const Request *request, const char *directory, Child *ret,
                Error *error);
