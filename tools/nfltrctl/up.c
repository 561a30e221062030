/* A service manager in small: it holds the sockets, starts the daemons and restarts those that die
 * or freeze. */

#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/daemon.h"
#include "base/fs.h"
#include "base/parse.h"
#include "base/program.h"
#include "base/socket.h"
#include "nfltrctl/local-fleet.h"
#include "nfltrctl/network-setup.h"
#include "nfltrctl/node-options.h"
#include "nfltrctl/packages.h"
#include "nfltrctl/verbs.h"
#include "nfltrctl/watchdog.h"

#define FIRST_PASSED_FD 3
/* A daemon that dies at once is started again only after this. */
#define START_INTERVAL USEC_PER_SEC
#define STOP_TIMEOUT (10 * USEC_PER_SEC)

typedef struct Child {
        const char *daemon;
        int fds[2], n_fds;
        pid_t pid;
        usec_t started;
        Watchdog watchdog;
} Child;

typedef struct Supervisor {
        const char *directory;
        Layout layout;
        int lock_fd;
        sigset_t signals;
        /* In the order in which they stop: the node has to reach the hub to say that it is leaving. */
        Child children[4];
        /* Forms the fleet, in a process of its own so that this one keeps watch meanwhile. */
        pid_t former;
        usec_t round_ends;
} Supervisor;

#define FOREACH_CHILD(child, s) \
        for (Child *child = (s)->children; child < (s)->children + ELEMENTSOF((s)->children); child++)

static void supervisor_done(Supervisor *s) {
        FOREACH_CHILD(child, s)
                if (child->n_fds > 0) {
                        _cleanup_free_ char *path = layout_socket_path(&s->layout, child->daemon);

                        (void) unlink(path);
                        watchdog_done(&child->watchdog);
                        while (child->n_fds > 0)
                                safe_close(child->fds[--child->n_fds]);
                }
        safe_close(s->lock_fd);
        layout_done(&s->layout);
}

static int take_directory(Supervisor *s, Error *error) {
        /* Others may pass through: as root, agents run as another user. */
        int r = make_directory(s->directory, 0711);
        if (r < 0)
                return error_set_errno(error, r, "Cannot create %s: %m", s->directory);
        if ((r = layout_init(&s->layout, SCOPE_DIRECTORY, s->directory, error)) < 0)
                return r;

        if ((r = make_directory(s->layout.runtime, 0700)) < 0 ||
            (r = make_directory(s->layout.state, 0711)) < 0 ||
            (r = s->lock_fd = errno_result(open(s->layout.runtime, O_RDONLY | O_DIRECTORY | O_CLOEXEC))) < 0)
                return error_set_errno(error, r, "Cannot write in %s: %m", s->directory);
        if (flock(s->lock_fd, LOCK_EX | LOCK_NB) < 0)
                return error_set(error, ERROR_ALREADY_EXISTS,
                                 "Another `nfltrctl up` is running in %s. Stop it first.", s->directory);
        return 0;
}

static int open_relay_port(Supervisor *s, Child *relay, Error *error) {
        _cleanup_(config_file_done) ConfigFile config = {};
        _cleanup_free_ char *host = NULL;
        uint16_t port = 0;

        int fd = config_file_open(&config, &s->layout, "relay", error);
        if (fd < 0)
                return fd;

        /* The port of the last run if it is still free, so that what was invited then can still connect. */
        _cleanup_free_ char *last = config_file_get(&config, "Address");
        (void) parse_address(strempty(last), &host, &port);
        if ((fd = listen_on_loopback(&port)) < 0) {
                port = 0;
                fd = listen_on_loopback(&port);
        }
        if (fd < 0)
                return error_set_errno(error, fd,
                                       "Cannot listen on 127.0.0.1: %m. Is the loopback interface up?");
        relay->fds[relay->n_fds++] = fd;

        _cleanup_free_ char *address = format_address("127.0.0.1", port);
        (void) setenv("NFLTR_RELAY_PORT", strchr(address, ':') + 1, true);
        config_file_set(&config, "Address", address);
        return config_file_save(&config, error);
}

static int prepare(Supervisor *s, const Cli *cli, Error *error) {
        _cleanup_(config_file_done) ConfigFile node = {}, hub = {};
        int r;

        if ((r = packages_require("hub node relay", error)) < 0 || (r = take_directory(s, error)) < 0 ||
            (r = network_adopt(&s->layout, error)) < 0 ||
            (r = config_file_open(&node, &s->layout, "node", error)) < 0 ||
            (r = node_options_apply(cli, &node, error)) < 0 || (r = config_file_save(&node, error)) < 0 ||
            (r = config_file_open(&hub, &s->layout, "hub", error)) < 0 ||
            (r = config_file_save(&hub, error)) < 0)
                return r;

        FOREACH_CHILD(child, s) {
                _cleanup_free_ char *path = layout_socket_path(&s->layout, child->daemon);

                r = unix_listen(path, streq(child->daemon, "launcher") ? SOCK_SEQPACKET : SOCK_STREAM);
                if (r < 0)
                        return error_set_errno(error, r, "Cannot listen on %s: %m", path);
                child->fds[child->n_fds++] = r;

                if ((r = watchdog_open(&child->watchdog, s->lock_fd, child->daemon)) < 0)
                        return error_set_errno(error, r, "Cannot listen on %s: %m. Is /proc mounted?",
                                               child->watchdog.path);
                if (streq(child->daemon, "relay") && (r = open_relay_port(s, child, error)) < 0)
                        return r;
        }
        return 0;
}

/* In a session of its own, so that Ctrl-C reaches only the supervisor, which stops them in order. */
static pid_t fork_child(const Supervisor *s) {
        pid_t parent = getpid(), pid = fork();

        if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent || setsid() < 0 ||
                         sigprocmask(SIG_UNBLOCK, &s->signals, NULL) < 0))
                _exit(EXIT_FAILURE);
        return pid;
}

static void start(const Supervisor *s, Child *child) {
        child->started = clock_now(CLOCK_MONOTONIC);
        child->watchdog.n_silent_rounds = 0;
        child->pid = fork_child(s);
        if (child->pid != 0) {
                child->pid = MAX(child->pid, 0);
                return;
        }

        char *name = xasprintf("nfltr-%s", child->daemon), *path = program_path(name);

        for (int i = 0; i < child->n_fds; i++)
                child->fds[i] = fcntl(child->fds[i], F_DUPFD_CLOEXEC, FIRST_PASSED_FD + child->n_fds);
        for (int i = 0; i < child->n_fds; i++)
                (void) dup2(child->fds[i], FIRST_PASSED_FD + i);
        (void) dup2(STDERR_FILENO, STDOUT_FILENO);
        (void) setenv("LISTEN_FDS", xasprintf("%d", child->n_fds), true);
        (void) setenv("LISTEN_PID", xasprintf("%d", getpid()), true);
        watchdog_export(&child->watchdog);

        execl(path, name, "--dir", s->directory, NULL);
        print_note("nfltrctl: Cannot run %s: %s.", path, strerror(errno));
        _exit(EXIT_PERMANENT);
}

/* Returns the signal, or 0 after the timeout. */
static int await_signal(Supervisor *s, usec_t timeout) {
        struct timespec span = { (time_t) (timeout / USEC_PER_SEC), (long) (timeout % USEC_PER_SEC) * 1000 };
        int signal_number = MAX(sigtimedwait(&s->signals, NULL, &span), 0);

        FOREACH_CHILD(child, s)
                watchdog_read(&child->watchdog);
        return signal_number;
}

static void stop(Supervisor *s, pid_t pid) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + STOP_TIMEOUT;

        if (pid <= 0)
                return;

        (void) kill(pid, SIGTERM);
        while (waitpid(pid, NULL, WNOHANG) == 0)
                if (await_signal(s, usec_until(deadline, clock_now(CLOCK_MONOTONIC))) == 0)
                        (void) kill(pid, SIGKILL);
}

/* Returns an exit status if a child's end is the end of all, and 0 otherwise. */
static int reap(Supervisor *s) {
        int status;

        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
                if (pid == s->former) {
                        s->former = 0;
                        if (status != 0)
                                return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
                }

                FOREACH_CHILD(child, s) {
                        if (child->pid != pid)
                                continue;

                        child->pid = 0;
                        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_PERMANENT)
                                return EXIT_USAGE;
                        print_note("nfltrctl: nfltr-%s has ended (%s %d). Starting it again.", child->daemon,
                                   WIFEXITED(status) ? "status" : "signal",
                                   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
                }
        }
        return 0;
}

/* Returns how long it is until one more is due. */
static usec_t start_children(Supervisor *s) {
        usec_t timeout = USEC_INFINITY;

        FOREACH_CHILD(child, s) {
                if (child->pid == 0 &&
                    (child->started == 0 || clock_now(CLOCK_MONOTONIC) >= child->started + START_INTERVAL))
                        start(s, child);
                if (child->pid == 0)
                        timeout = MIN(timeout, usec_until(child->started + START_INTERVAL,
                                                          clock_now(CLOCK_MONOTONIC)));
        }
        return timeout;
}

/* Returns how long it is until the next look. */
static usec_t kill_frozen_children(Supervisor *s) {
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (now < s->round_ends)
                return s->round_ends - now;

        FOREACH_CHILD(child, s)
                if (child->pid > 0 && watchdog_end_round(&child->watchdog)) {
                        print_note("nfltrctl: nfltr-%s has not responded for a minute. Killing it.",
                                   child->daemon);
                        (void) kill(child->pid, SIGKILL);
                }
        s->round_ends = now + WATCHDOG_ROUND;
        return WATCHDOG_ROUND;
}

static void start_former(Supervisor *s, const Cli *cli) {
        Error error;

        s->former = fork_child(s);
        if (s->former != 0)
                return;

        if (form_fleet(cli, &s->layout, &error) < 0)
                _exit(cli_report(cli, &error));

        _cleanup_free_ char *directory = realpath(s->directory, NULL);
        print_note("In another terminal: export NFLTR_DIR=%s", strempty(directory));
        _exit(EXIT_SUCCESS);
}

static bool has_terminal(void) {
        _cleanup_close_ int fd = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

        return fd >= 0;
}

static void reload_children(Supervisor *s) {
        /* The node has its launcher reload. */
        FOREACH_CHILD(child, s)
                if (child->pid > 0 && !streq(child->daemon, "launcher"))
                        (void) kill(child->pid, SIGHUP);
}

static int run_up(const Cli *cli, Error *error) {
        _cleanup_(supervisor_done) Supervisor s = {
                .directory = cli_option(cli, "dir") ?: getenv("NFLTR_DIR"),
                .lock_fd = -1,
                .children = { { "node" }, { "launcher" }, { "hub" }, { "relay" } },
        };

        if (cli_require_local(cli, error) < 0)
                return -EINVAL;
        if (isempty(s.directory))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Give --dir DIR, where all state is to go.");

        int status = prepare(&s, cli, error);
        if (status < 0)
                return status;

        sigemptyset(&s.signals);
        for (const int *n = (const int[]) { SIGCHLD, SIGIO, SIGINT, SIGTERM, SIGHUP, 0 }; *n; n++)
                sigaddset(&s.signals, *n);
        (void) sigprocmask(SIG_BLOCK, &s.signals, NULL);

        bool had_terminal = has_terminal();

        start_former(&s, cli);
        while ((status = reap(&s)) == 0) {
                int signal_number = await_signal(&s, MIN(start_children(&s), kill_frozen_children(&s)));

                /* SIGHUP also says that the terminal has been closed. */
                if (signal_number == SIGHUP && has_terminal() == had_terminal)
                        reload_children(&s);
                else if (signal_number != 0 && signal_number != SIGCHLD && signal_number != SIGIO)
                        break;
        }

        stop(&s, s.former);
        FOREACH_CHILD(child, &s)
                stop(&s, child->pid);
        return status;
}

const Verb verb_up = {
        "up",
        "",
        "Run a whole fleet in the foreground, with its state in --dir",
        run_up,
        0,
        0,
        .takes_node_options = true,
        .details = "It needs no root, installation or service manager. Once it has printed a line that\n"
                   "starts with \"ready\", point other commands at it with NFLTR_DIR. Agents outlive it,\n"
                   "and running it again resumes. SIGHUP applies the files in DIR/config.\n\n"
                   "  nfltrctl up --dir /tmp/fleet --harness shell --allow-all-tools\n",
};
