#include <dirent.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "agent/process.h"
#include "base/cgroup.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/program.h"

#define KILL_TIMEOUT (2 * USEC_PER_SEC)

DEFINE_CLEANUP(DIR *, closedir)

static int open_pipe(int *ret_ours, int *ret_theirs, bool we_write, bool is_private) {
        int ends[2];

        if ((is_private ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) :
                          pipe2(ends, O_CLOEXEC)) < 0)
                return -errno;

        *ret_ours = ends[we_write];
        *ret_theirs = ends[!we_write];
        return errno_result(fcntl(*ret_ours, F_SETFL, O_NONBLOCK));
}

/* A pipe, because what has been read from it cannot be had again through /proc. */
static int open_secret(const char *secret, int *ret) {
        _cleanup_close_ int fd = -1;

        int r = open_pipe(&fd, ret, true, false);
        return r < 0 ? r : write_all(fd, bytes_from_string(secret));
}

static int fork_off(const Invocation *invocation, int errors, pid_t *ret_pid) {
        sigset_t none;
        pid_t pid = fork();

        if (pid < 0)
                return -errno;
        if (pid > 0) {
                /* On both sides, so that the group exists whichever runs first. */
                (void) setpgid(pid, pid);
                *ret_pid = pid;
                return 0;
        }

        sigemptyset(&none);
        (void) setpgid(0, 0);
        (void) prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void) signal(SIGXFSZ, SIG_IGN);
        (void) sigprocmask(SIG_SETMASK, &none, NULL);
        (void) dup2(errors, STDERR_FILENO);
        _exit(invocation->function(invocation->userdata) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int process_start(Process *process, const Invocation *invocation, Error *error) {
        _cleanup_close_ int input = -1, output = -1, errors = -1, secret = -1;

        process->oom_kills_before = cgroup_oom_kills();

        int r = open_pipe(&process->output_fd, &output, false, invocation->is_private);
        if (r >= 0)
                r = open_pipe(&process->error_fd, &errors, false, false);
        if (r >= 0 && invocation->has_input)
                r = open_pipe(&process->input_fd, &input, true, invocation->is_private);
        if (r >= 0 && invocation->secret)
                r = open_secret(invocation->secret, &secret);

        Program program = { invocation->argv, invocation->environment,
                            .fds = { input, output, errors, [SECRET_FD] = secret }, .is_detached = true };
        if (r >= 0)
                r = invocation->function ? fork_off(invocation, errors, &process->pid) :
                                           program_spawn(&program, &process->pid);
        if (r < 0)
                return error_set_full(error, ERROR_LAUNCH_FAILED, r, "Failed to start %s: %m",
                                      invocation->function ? "a process" : invocation->argv[0]);

        if (invocation->has_input)
                process_write(process);
        return 0;
}

void process_close_input(Process *process) {
        process->input_fd = safe_close(process->input_fd);
        buffer_done(&process->input);
}

void process_done(Process *process) {
        process_close_input(process);
        safe_close(process->output_fd);
        safe_close(process->error_fd);
        *process = PROCESS_INIT;
}

void process_write(Process *process) {
        Bytes input = buffer_bytes(&process->input);
        ssize_t n = write(process->input_fd, input.data, input.size);

        if (n > 0)
                buffer_consume(&process->input, n);

        /* A harness need not read its input. Its exit status tells whether that was a failure. */
        if ((n < 0 && errno != EAGAIN) || (process->input.size == 0 && process->input_ends))
                process_close_input(process);
}

/* A child's id cannot be reused before we collect it, so a signal sent after this check hits no stranger. */
static bool have_child(idtype_t type, pid_t id) {
        siginfo_t info;

        return id > 0 && waitid(type, id, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) >= 0;
}

bool process_group_lives(const Process *process) {
        return have_child(P_PGID, process->pid);
}

void process_signal_group(const Process *process, int signal) {
        if (process_group_lives(process))
                (void) kill(-process->pid, signal);
}

bool process_reap(Process *process) {
        for (;;) {
                int status;
                pid_t pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED | __WALL);

                if (pid <= 0)
                        return pid == 0;
                if (pid != process->pid || process->exited)
                        continue;

                process->stopped_at = WIFSTOPPED(status) ? clock_now(CLOCK_BOOTTIME) : 0;
                if (WIFEXITED(status) || WIFSIGNALED(status)) {
                        process->exited = true;
                        process->status = status;
                }
        }
}

/* As a subreaper we inherit the children of those we kill, so repeating this reaches every descendant. */
static void kill_children(void) {
        _cleanup_(closedirp) DIR *proc = opendir("/proc");

        for (struct dirent *entry; proc && (entry = readdir(proc));) {
                pid_t pid = (pid_t) strtol(entry->d_name, NULL, 10);

                if (!have_child(P_PID, pid))
                        continue;

                /* A child that leads a group made it. Killing it at once outruns a chain of forks. */
                (void) kill(-pid, SIGKILL);
                (void) kill(pid, SIGKILL);
        }
}

/* Returns false once @deadline has passed. */
static bool await_child(usec_t deadline) {
        usec_t left = usec_until(deadline, clock_now(CLOCK_MONOTONIC));
        struct timespec timeout = { left / USEC_PER_SEC, left % USEC_PER_SEC * 1000 };
        sigset_t child;

        sigemptyset(&child);
        sigaddset(&child, SIGCHLD);
        (void) sigtimedwait(&child, NULL, &timeout);
        return left > 0;
}

bool process_wait(Process *process, usec_t timeout) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + timeout;

        while (process_reap(process) && !process->exited && await_child(deadline))
                continue;
        return process->exited;
}

int process_kill_all(Process *process) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + KILL_TIMEOUT;

        while (process_reap(process)) {
                process_signal_group(process, SIGKILL);
                if (getpid() == 1)
                        (void) kill(-1, SIGKILL); /* The PID namespace holds nothing but this turn. */
                else
                        kill_children();
                if (!await_child(deadline))
                        return -ETIMEDOUT;
        }
        return 0;
}

bool process_ran_out_of_memory(const Process *process) {
        /* A shell passes its child's death on as 128 plus the signal. */
        bool was_killed = WIFEXITED(process->status) ? WEXITSTATUS(process->status) == 128 + SIGKILL :
                                                       WTERMSIG(process->status) == SIGKILL;

        return was_killed && cgroup_oom_kills() > process->oom_kills_before;
}

char *process_describe_exit(const Process *process) {
        if (WIFEXITED(process->status))
                return xasprintf("exited with status %d", WEXITSTATUS(process->status));

        int signal = WTERMSIG(process->status);
        return xasprintf("was ended by signal %d (%s)", signal, strsignal(signal));
}
