/* A command in the agents' sandbox. It talks to the launcher itself, so the node need not have joined. */

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/datagram.h"
#include "base/proto.h"
#include "base/socket.h"
#include "launcher.pb-c.h"
#include "nfltrctl/verbs.h"

#define REPLY_SIZE_MAX (16 * KIB)

static int connect_launcher(const Cli *cli, Error *error) {
        _cleanup_(layout_done) Layout layout = {};

        int r = cli_layout(cli, "node", &layout, error);
        if (r < 0)
                return r;

        _cleanup_free_ char *path = layout_socket_path(&layout, "launcher");
        int fd = unix_connect(path, SOCK_SEQPACKET);
        if (fd == -EACCES)
                return error_set(
                        error, ERROR_PERMISSION_DENIED,
                        "Only root and whoever set up this node may run commands in its sandbox. Use sudo.");
        if (fd < 0)
                return negative(error_set_full(error, ERROR_DAEMON_UNREACHABLE, fd,
                                               "Cannot reach the launcher at %s: %m. Is the node running?",
                                               path));
        return fd;
}

static int send_arguments(int fd, char **arguments) {
        _cleanup_buffer_ Buffer text = {};

        STRV_FOREACH(argument, arguments)
                buffer_append(&text, BYTES(*argument, strlen(*argument) + 1));
        return errno_result(send(fd, buffer_bytes(&text).data, text.size, MSG_DONTWAIT));
}

static int send_request(int launcher, int control) {
        const int fds[] = { control, STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO };
        Launcher__Request request = LAUNCHER__REQUEST__INIT;
        _cleanup_buffer_ Buffer wire = {};

        /* Without it, the reply to a success would be empty, like a hang-up. */
        request.serial = 1;
        request.operation = LAUNCHER__OPERATION__OPERATION_EXEC;
        proto_pack(&wire, &request);
        return datagram_send(launcher, buffer_bytes(&wire), fds, ELEMENTSOF(fds));
}

/* The command is in another session, which the terminal's signals do not reach. */
static int catch_signals(void) {
        static const int numbers[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH };
        sigset_t signals;

        sigemptyset(&signals);
        for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
                sigaddset(&signals, numbers[i]);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        return errno_result(signalfd(-1, &signals, SFD_CLOEXEC));
}

static int await_reply(int launcher, int control, int signals, Error *error) {
        struct pollfd watched[] = { { launcher, POLLIN }, { signals, POLLIN } };
        struct signalfd_siginfo info;
        uint8_t data[REPLY_SIZE_MAX];

        while (TEMP_FAILURE_RETRY(poll(watched, ELEMENTSOF(watched), -1)) > 0 && !watched[0].revents)
                if (read(signals, &info, sizeof(info)) > 0)
                        (void) send(control, &(uint8_t) { info.ssi_signo }, 1, MSG_DONTWAIT | MSG_NOSIGNAL);

        ssize_t size = recv(launcher, data, sizeof(data), 0);
        _cleanup_proto_ Launcher__Reply *reply =
                size > 0 ? proto_unpack(&launcher__reply__descriptor, BYTES(data, size)) : NULL;
        if (!reply)
                return error_set(
                        error, ERROR_DAEMON_UNREACHABLE,
                        "The launcher has stopped, and the command with it. See `nfltrctl status`.");
        if (!isempty(reply->error))
                return error_set(error, ERROR_LAUNCH_FAILED, "%s", reply->error);
        return (uint8_t) reply->exit_status;
}

static int run_node_exec(const Cli *cli, Error *error) {
        int pair[2] = { -1, -1 };

        _cleanup_close_ int launcher = connect_launcher(cli, error);
        if (launcher < 0)
                return launcher;

        _cleanup_close_ int signals = catch_signals();
        int r = signals < 0 ? signals :
                              errno_result(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
        _cleanup_close_ int ours = pair[0];

        if (r >= 0)
                r = send_arguments(ours, cli->operands);
        if (r >= 0)
                r = send_request(launcher, pair[1]);
        safe_close(pair[1]);
        if (r < 0)
                return error_set_errno(error, r, "Cannot send the command to the launcher: %m");
        return await_reply(launcher, ours, signals, error);
}

const Verb verb_node_exec = {
        "node exec",
        "-- CMD...",
        "Run a command in this machine's sandbox, as an agent would",
        run_node_exec,
        1,
        UINT32_MAX,
        .details =
                "The command gets an empty workspace and home, which are deleted afterwards, and no model\n"
                "credential. Its exit status becomes nfltrctl's.\n",
};
