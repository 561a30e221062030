#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "launcher/command.h"
#include "launcher/process.h"
#include "launcher/request.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL 128

static char **receive_arguments(int fd) {
        ssize_t size = recv(fd, NULL, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
        _cleanup_free_ char *text = new0(char, MAX(size, (ssize_t) 0) + 1);
        char **arguments = NULL;

        if (size <= 0 || recv(fd, text, size, MSG_DONTWAIT) != size)
                return NULL;
        for (const char *word = text; word < text + size; word += strlen(word) + 1)
                strv_add(&arguments, word);
        return arguments;
}

static _Noreturn void execute(const int *fds, char **arguments, char **environment) {
        (void) setsid();
        reset_signals();
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                if (dup2(fds[EXEC_FD_INPUT + fd], fd) < 0)
                        _exit(EXIT_CANNOT_RUN);
        close_other_fds(NULL, 0);

        (void) clearenv();
        STRV_FOREACH(variable, environment)
                (void) putenv(*variable);
        (void) unsetenv("ANTHROPIC_API_KEY");
        (void) unsetenv("ANTHROPIC_AUTH_TOKEN");
        (void) unsetenv("CLAUDE_CODE_OAUTH_TOKEN");

        execvp(arguments[0], arguments);
        int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
        dprintf(STDERR_FILENO, "Cannot run %s in the sandbox: %m\n", arguments[0]);
        _exit(status);
}

static int supervise(pid_t command, int exits, int caller, int launcher) {
        struct pollfd watched[] = { { exits, POLLIN }, { caller, POLLIN }, { launcher, POLLIN } };

        while (TEMP_FAILURE_RETRY(poll(watched, ELEMENTSOF(watched), -1)) > 0 && !watched[2].revents) {
                struct signalfd_siginfo info;
                uint8_t number;
                int status;

                /* As PID 1 we reap orphans too. */
                (void) !read(exits, &info, sizeof(info));
                for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
                        if (pid == command)
                                return WIFEXITED(status) ? WEXITSTATUS(status) :
                                                           EXIT_SIGNAL + WTERMSIG(status);

                if (!watched[1].revents)
                        continue;
                if (recv(caller, &number, 1, MSG_DONTWAIT) != 1)
                        break;
                /* The command may not have its process group yet. */
                if (kill(-command, number) < 0)
                        (void) kill(command, number);
        }
        return EXIT_SIGNAL + SIGKILL;
}

int command_run(const int *fds, int launcher_fd, char **environment, Error *error) {
        _cleanup_strv_ char **arguments = receive_arguments(fds[EXEC_FD_CONTROL]);
        sigset_t signals;

        if (!arguments)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The request has no command.");

        sigfillset(&signals);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        sigemptyset(&signals);
        sigaddset(&signals, SIGCHLD);

        /* We still have the launcher's memory, with node.conf in it, and descriptors of the host's files. */
        _cleanup_close_ int exits = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
        pid_t pid = exits < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ? -1 : fork();
        if (pid < 0)
                return error_set_errno(error, errno, "Cannot start the command: %m");
        if (pid == 0)
                execute(fds, arguments, environment);

        for (int i = EXEC_FD_INPUT; i < N_EXEC_FDS; i++)
                close(fds[i]);
        return supervise(pid, exits, fds[EXEC_FD_CONTROL], launcher_fd);
}
