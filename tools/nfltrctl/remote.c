#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/parse.h"
#include "base/program.h"
#include "nfltrctl/remote.h"
#include "nfltrctl/self.h"

/* With whatever the login shell prints first. */
#define GREETING_SIZE_MAX (64 * KIB)

static char *bridge_command(const Cli *cli, const char *daemon) {
        _cleanup_strv_ char **words = strv_split("nfltrctl bridge", " ");

        strv_add(&words, daemon);
        if (cli_option(cli, "dir"))
                strv_take(&words, xasprintf("--dir=%s", cli_option(cli, "dir")));
        if (cli_option(cli, "user"))
                strv_add(&words, "--user");
        if (cli_option(cli, "system"))
                strv_add(&words, "--system");
        return shell_line(words);
}

int remote_new(const Cli *cli, const char *daemon, Remote **ret, Error *error) {
        const char *typed = cli_option(cli, "host"), *at = strrchr(typed, '@');
        _cleanup_free_ char *user = xstrndup(typed, at ? at - typed : 0), *host = NULL;
        uint16_t port = 0;

        if (parse_address(at ? at + 1 : typed, &host, &port) < 0 || host[0] == '-' || user[0] == '-' ||
            (at && isempty(user)) || strpbrk(user, " \t\r\n'\"`$;&|<>(){}"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "-H takes [USER@]HOST[:PORT], and neither may start with a dash.");

        Remote *remote = *ret = new0(Remote, 1);

        remote->host = xstrdup(typed);
        remote->command = strv_split("ssh -xT -oServerAliveInterval=10", " ");
        if (at)
                strv_take(&remote->command, xasprintf("-l%s", user));
        if (port > 0)
                strv_take(&remote->command, xasprintf("-p%u", port));
        strv_add(&remote->command, "--");
        strv_add(&remote->command, host);
        strv_take(&remote->command, bridge_command(cli, daemon));
        return 0;
}

/* ssh is left to deliver what it still holds. */
Remote *remote_free(Remote *remote) {
        if (!remote)
                return NULL;

        free(remote->host);
        strv_free(remote->command);
        json_object_put(remote->greeting);
        return mfree(remote);
}

static void end_ssh(Remote *remote) {
        if (remote->pid > 0 && waitpid(remote->pid, NULL, WNOHANG) == 0 && kill(remote->pid, SIGKILL) >= 0)
                (void) waitpid(remote->pid, NULL, 0);
        remote->pid = 0;
}

/* Byte by byte, since D-Bus follows. */
static Json *read_greeting(int fd) {
        _cleanup_buffer_ Buffer line = {};
        Json *greeting = NULL;
        Error ignored;
        char c;

        for (size_t n = 0; n < GREETING_SIZE_MAX && TEMP_FAILURE_RETRY(read(fd, &c, 1)) == 1; n++) {
                if (c != '\n') {
                        buffer_append(&line, BYTES(&c, 1));
                        continue;
                }

                const char *found = strstr(buffer_string(&line), GREETING_PREFIX);
                if (found &&
                    json_parse(bytes_from_string(found + strlen(GREETING_PREFIX)), &greeting, &ignored) >= 0)
                        break;
                buffer_done(&line);
        }
        return greeting;
}

int remote_connect(Remote *remote, Error *error) {
        int ends[2];

        end_ssh(remote);
        json_object_put(TAKE_PTR(remote->greeting));
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return error_set_errno(error, errno, "Cannot make a socket: %m");

        _cleanup_close_ int fd = ends[0];
        Program ssh = { remote->command, .fds = { ends[1], ends[1], FD_INHERIT, FD_INHERIT },
                        .searches_path = true };

        int r = program_spawn(&ssh, &remote->pid);
        safe_close(ends[1]);
        if (r < 0)
                return negative(error_set_full(error, ERROR_DAEMON_UNREACHABLE, r,
                                               "Cannot run ssh: %m. Install the OpenSSH client."));

        remote->greeting = read_greeting(fd);
        if (!remote->greeting)
                return error_set(
                        error, ERROR_DAEMON_UNREACHABLE,
                        "Cannot reach %s. Check that ssh can log in there, and that `nfltrctl --version` "
                        "runs there and is no older than this one.",
                        remote->host);

        Json *problem = json_get(remote->greeting, "error");
        if (problem)
                return error_set(error, error_from_name(json_get_string(problem, "code") ?: "?"),
                                 "On %s: %s", remote->host, strempty(json_get_string(problem, "message")));
        return TAKE_FD(fd);
}
