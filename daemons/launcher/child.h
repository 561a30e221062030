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

/* What a sandbox is for. */
typedef struct Order {
        Request request;
        /* The agent's own. */
        char directory[PATH_MAX];
} Order;

/* Returns 0 in the child, where ret->fd is its own end. */
pid_t child_fork(unsigned long namespaces, Child *ret);
/* For one that waits to be told something: it exits when its socket closes. */
void child_dismiss(Child child, sd_event *event);
/* In the child. An empty @error is a success. */
void child_report_error(int fd, const Error *error);

/* The child waits for child_order(), builds a sandbox, and waits for child_release(). Then it becomes the
 * worker or runs a command, with the request's @fds, or reports as a probe. */
int child_fork_sandbox(const Sandbox *sandbox, Child *ret, Error *error);
int child_order(const Child *child, const Order *order, const int *fds, Error *error);
void child_release(const Child *child);
