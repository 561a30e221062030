#include <dirent.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/parse.h"
#include "launcher/keeper.h"
#include "launcher/process.h"

/* A child's pid cannot be recycled until we reap it. */
static void kill_children(void) {
        DIR *processes = opendir("/proc");
        pid_t self = getpid();

        if (!processes)
                _exit(EXIT_FAILURE);

        for (const struct dirent *entry; (entry = readdir(processes));) {
                ProcessStatus status;
                uint64_t pid;

                if (parse_unsigned(entry->d_name, 1, INT32_MAX, &pid) >= 0 &&
                    process_status_read(pid, &status) >= 0 && status.parent == self)
                        (void) kill(pid, SIGKILL);
        }
        closedir(processes);
}

/* Each generation's orphans become our children in turn. */
static void kill_descendants(void) {
        for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0;)
                if (pid == 0) {
                        kill_children();
                        (void) wait(NULL);
                }
}

static void wait_for_end(pid_t worker) {
        sigset_t signals;

        sigemptyset(&signals);
        sigaddset(&signals, SIGCHLD);
        sigaddset(&signals, KEEPER_SIGNAL);

        while (sigwaitinfo(&signals, NULL) != KEEPER_SIGNAL)
                for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
                        if (pid == worker)
                                return;
}

int keeper_fork(Error *error) {
        sigset_t all;

        /* Stopping the scope signals the worker too, which must get time to write its outcome. */
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);

        pid_t worker = prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 ? -1 : fork();
        if (worker < 0)
                return error_set_errno(error, errno, "Cannot start the worker: %m");
        if (worker == 0)
                return errno_result(setsid());

        close_other_fds(NULL, 0);
        (void) prctl(PR_SET_NAME, "nfltr-keeper", 0, 0, 0);
        wait_for_end(worker);
        kill_descendants();
        _exit(EXIT_SUCCESS);
}
