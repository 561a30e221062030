#pragma once

#include <limits.h>

#include "base/daemon.h"
#include "base/datagram.h"

/* Whatever could block is done by a child, which has a socket to the launcher. */
typedef struct Child {
        pid_t pid;
        int fd;
} Child;

#define NO_CHILD ((Child) { .fd = -1 })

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
/* For one that waits to be told something: it exits when its socket closes. */
void child_dismiss(Child child, sd_event *event);
/* Whether it has reported, and lives. */
bool child_is_ready(const Child *child);
int child_release(const Child *child, const DatagramFds *fds);

/* In the child. An empty error is a success. */
void child_report(int fd, const Report *report);
void child_report_error(int fd, const Error *error);
