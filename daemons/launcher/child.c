#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "launcher/child.h"

pid_t child_fork(unsigned long namespaces, Child *ret) {
        int pair[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
                return -errno;

        /* Unlike unshare(), clone() makes this very child PID 1. We have no threads, so libc copes. */
        pid_t pid = errno_result(namespaces ? syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0) : fork());

        close(pair[pid != 0]);
        if (pid < 0)
                close(pair[0]);
        else
                *ret = (Child) { .pid = pid, .fd = pair[pid == 0] };
        return pid;
}

void child_dismiss(Child child, sd_event *event) {
        safe_close(child.fd);
        reap_later(event, child.pid);
}

bool child_is_ready(const Child *child) {
        struct pollfd socket = { child->fd, POLLIN };

        return poll(&socket, 1, 0) > 0 && socket.revents == POLLIN;
}

int child_release(const Child *child, const DatagramFds *fds) {
        return datagram_send(child->fd, BYTES_OF(""), fds->fds, fds->n);
}

void child_report(int fd, const Report *report) {
        (void) send(fd, report, sizeof(*report), MSG_NOSIGNAL);
}

void child_report_error(int fd, const Error *error) {
        Report report = {};

        STRING_COPY(report.error, error->message);
        child_report(fd, &report);
}
