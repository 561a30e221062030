#include <poll.h>
#include <sys/socket.h>

#include "launcher/process.h"
#include "launcher/removers.h"
#include "launcher/workspace.h"

#define IDLE_TIMEOUT (200 * USEC_PER_MSEC)

static _Noreturn void run_remover(int launcher_fd, const char *directory, int pidfd) {
        char next[PATH_MAX];

        close_other_fds((int[]) { launcher_fd, pidfd }, 2);
        reset_signals();
        if (pidfd >= 0)
                (void) poll(&(struct pollfd) { pidfd, POLLIN }, 1, -1);

        for (;; directory = next) {
                Error error = {};

                child_report_error(launcher_fd,
                                   workspace_remove(directory, &error) < 0 ? &error : &(Error) {});

                ssize_t n = recv(launcher_fd, next, sizeof(next), 0);
                if (n <= 0 || next[n - 1] != '\0')
                        _exit(EXIT_SUCCESS);
        }
}

int removers_start(Removers *removers, const char *directory, int pidfd, Child *ret, Error *error) {
        while (pidfd < 0 && removers->n_idle > 0) {
                Child child = removers->idle[--removers->n_idle];

                if (send(child.fd, directory, strlen(directory) + 1, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) {
                        *ret = child;
                        return 0;
                }
                child_dismiss(child, removers->event);
        }

        pid_t pid = child_fork(0, ret);
        if (pid == 0)
                run_remover(ret->fd, directory, pidfd);
        return pid < 0 ? error_set_errno(error, pid, "Cannot start a process: %m") : 0;
}

static int on_idle(sd_event_source *source, usec_t now, void *userdata) {
        Removers *removers = userdata;

        while (removers->n_idle > 0)
                child_dismiss(removers->idle[--removers->n_idle], removers->event);
        return 0;
}

void removers_put_back(Removers *removers, Child child) {
        if (removers->n_idle == IDLE_REMOVERS_MAX)
                return child_dismiss(child, removers->event);

        removers->idle[removers->n_idle++] = child;
        timer_arm(removers->event, &removers->timer, IDLE_TIMEOUT, on_idle, removers);
}

void removers_done(Removers *removers) {
        sd_event_source_disable_unref(removers->timer);
        for (size_t i = 0; i < removers->n_idle; i++)
                safe_close(removers->idle[i].fd);
}
