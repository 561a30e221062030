#pragma once

#include <limits.h>

#include "launcher/request.h"
#include "launcher/sandbox.h"

/* Whatever could block is done by a child, which has a socket to the launcher. */
typedef struct Child {
        pid_t pid;
        int fd;
} Child;

/* A child's datagram. The last one before the socket closes counts; with none, the child was killed. */
typedef struct Report {
        /* Empty strings mean success. */
        char error[ERROR_SIZE_MAX + 1];
        char claude_error[ERROR_SIZE_MAX + 1];
        char claude_path[PATH_MAX];
        int exit_status;
} Report;

/* Returns 0 in the child, where ret->fd is its own end. */
pid_t child_fork(unsigned long namespaces, Child *ret);
/* In the child. An empty @error is a success. */
void child_report_error(int fd, const Error *error);

/* Builds a sandbox round the agent's @directory and waits for child_release(). Then it becomes the worker
 * or runs a command, with the request's @fds, or if that is NULL reports as a probe. */
int child_start_sandbox(const Sandbox *sandbox, const Request *request, const char *directory,
                        const int *fds, Child *ret, Error *error);
void child_release(const Child *child);
