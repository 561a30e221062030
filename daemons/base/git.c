#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "base/git.h"

#define OUTPUT_MAX (16 * MIB)
#define QUOTE_SIZE 800

static int spawn(const Git *git, const char *const *arguments, int output_fd, int error_fd, pid_t *ret) {
        _cleanup_strv_ char **argv = NULL, **environment = NULL;
        posix_spawn_file_actions_t actions;
        posix_spawnattr_t attributes;
        sigset_t signals;

        strv_add(&argv, "git");
        STRV_FOREACH(argument, arguments)
                strv_add(&argv, *argument);

        STRV_FOREACH(variable, git->environment)
                strv_add(&environment, *variable);
        STRV_FOREACH(variable, environ) {
                _cleanup_free_ char *key = xstrndup(*variable, strcspn(*variable, "="));

                if (!strv_lookup(git->environment, key))
                        strv_add(&environment, *variable);
        }

        posix_spawnattr_init(&attributes);
        sigemptyset(&signals);
        posix_spawnattr_setsigmask(&attributes, &signals);
        sigaddset(&signals, SIGPIPE);
        posix_spawnattr_setsigdefault(&attributes, &signals);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        if (output_fd < 0)
                posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
        else
                posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, error_fd, STDERR_FILENO);
        if (git->directory)
                posix_spawn_file_actions_addchdir_np(&actions, git->directory);

        int r = posix_spawnp(ret, "git", &actions, &attributes, argv, environment);
        posix_spawn_file_actions_destroy(&actions);
        posix_spawnattr_destroy(&attributes);
        return -r;
}

/* The first argument that is not an option or the value of -c. */
static const char *subcommand(const char *const *arguments) {
        while (arguments[1] && arguments[0][0] == '-')
                arguments += streq(arguments[0], "-c") && arguments[2] ? 2 : 1;
        return arguments[0];
}

int git_run_to(const Git *git, const char *const *arguments, int output_fd, Error *error) {
        _cleanup_close_ int errors = errno_result(memfd_create("git-errors", MFD_CLOEXEC));
        char quote[QUOTE_SIZE + 1] = "";
        int status = 0;
        pid_t pid = 0;

        int r = errors < 0 ? errors : spawn(git, arguments, output_fd, errors, &pid);
        if (r >= 0)
                r = errno_result(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)));
        if (r < 0)
                return negative(error_set_full(error, git->failure, r,
                                               "Cannot run git in %s: %m. Is git installed?",
                                               git->directory ?: "this directory"));
        if (status == 0)
                return 0;

        (void) !pread(errors, quote, QUOTE_SIZE, MAX(lseek(errors, 0, SEEK_END) - QUOTE_SIZE, (off_t) 0));
        return error_set(error, git->failure, "git %s failed: %s", subcommand(arguments), quote);
}

int git_run(const Git *git, const char *const *arguments, char **ret, Error *error) {
        _cleanup_close_ int output = ret ? memfd_create("git-output", MFD_CLOEXEC) : -1;
        _cleanup_buffer_ Buffer text = {};

        int r = git_run_to(git, arguments, output, error);
        if (r < 0 || !ret)
                return r;

        r = lseek(output, 0, SEEK_SET) < 0 ? -errno : read_all(output, OUTPUT_MAX, &text);
        if (r < 0)
                return negative(error_set_full(error, git->failure, r,
                                               "Cannot read the output of git %s: %m",
                                               subcommand(arguments)));

        text.size -= text.size > 0 && text.memory[text.size - 1] == '\n';
        *ret = buffer_take_string(&text);
        return 0;
}
