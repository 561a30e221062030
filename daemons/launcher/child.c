#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/datagram.h"
#include "base/fs.h"
#include "base/network.h"
#include "launcher/child.h"
#include "launcher/claude.h"
#include "launcher/command.h"
#include "launcher/confine.h"
#include "launcher/keeper.h"
#include "launcher/process.h"
#include "launcher/request.h"
#include "launcher/root.h"
#include "launcher/workspace.h"

#define WORKER_NAME "nfltr-agent"
#define WORKER_FD_FIRST 3
#define WORKER_FILES_MAX 1024

/* A sandbox under construction, in the child. Exit or exec releases it. */
typedef struct Launch {
        const Sandbox *sandbox;
        const Request *request;
        Places places;
        int launcher_fd, worker_fd, journal_fd;
        char *claude;
        NetworkConfig network;
        Buffer ca_bundle;
        char *ca_bundle_path;
        /* As the agent sees them. */
        const char *workspace, *home, *tmp, *mirror, *cache;
} Launch;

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

static void send_report(int fd, const Report *report) {
        (void) send(fd, report, sizeof(*report), MSG_NOSIGNAL);
}

void child_report_error(int fd, const Error *error) {
        Report report = {};

        STRING_COPY(report.error, error->message);
        send_report(fd, &report);
}

/* Leaves open only what the worker gets, in its place, and the socket to the launcher above that. */
static int arrange_fds(Launch *l, const DatagramFds *fds, Error *error) {
        int keep[DATAGRAM_FDS_MAX + 1], n = (int) fds->n;

        for (int i = 0; i <= n; i++) {
                keep[i] = fcntl(i < n ? fds->fds[i] : l->launcher_fd, F_DUPFD_CLOEXEC, WORKER_FD_FIRST + n);
                if (keep[i] < 0)
                        return error_set_errno(error, errno, "Cannot pass on descriptors: %m");
        }
        l->launcher_fd = keep[n];

        for (int i = 0; i < n; i++)
                if ((keep[i] = dup2(keep[i], WORKER_FD_FIRST + i)) < 0)
                        return error_set_errno(error, errno, "Cannot pass on descriptors: %m");

        close_other_fds(keep, n + 1);
        return 0;
}

/* What will be out of reach from inside. */
static int open_host_files(Launch *l, Error *error) {
        const Sandbox *s = l->sandbox;

        l->worker_fd = open(s->worker_path, O_PATH | O_CLOEXEC);
        if (l->worker_fd < 0)
                return error_set_errno(error, errno, "Cannot open %s: %m. Install or build nfltr again.",
                                       s->worker_path);

        l->journal_fd = s->use_journal ? open("/run/systemd/journal/socket", O_PATH | O_CLOEXEC) : -1;
        l->claude = claude_find(s->config);

        /* A probe's verdict lasts, whereas network.conf can be mended between two turns. */
        if (l->request->operation == LAUNCHER__OPERATION__OPERATION_PROBE)
                return 0;

        int r = network_config_load(&l->network, error);
        return r < 0 ? r : network_read_ca_bundle(&l->network, &l->ca_bundle, error);
}

static int isolate(Launch *l, Error *error) {
        const Sandbox *s = l->sandbox;

        int r = root_enter(s, &l->places, l->claude, error);
        if (r >= 0)
                r = account_assume(&s->account, error);
        if (r >= 0)
                r = confine_abstract_sockets(error);

        l->workspace = SANDBOX_WORKSPACE;
        l->home = SANDBOX_HOME;
        l->tmp = "/tmp";
        l->mirror = l->places.mirror ? SANDBOX_MIRROR : NULL;
        l->cache = l->places.cache ? SANDBOX_CACHE : NULL;
        return r;
}

static int check_passage(const Launch *l, Error *error) {
        for (const char *slash = l->workspace; (slash = strchr(slash + 1, '/'));) {
                _cleanup_free_ char *parent = xstrndup(l->workspace, slash - l->workspace);

                if (access(parent, X_OK) < 0)
                        return error_set_errno(
                                error, errno,
                                "With --sandbox=none the user %s must reach its workspace, but "
                                "cannot enter %s: %m. Run `chmod o+x %s`, or keep it elsewhere.",
                                l->sandbox->account.name, parent, parent);
        }
        return 0;
}

static int stay_on_host(Launch *l, Error *error) {
        const Places *p = &l->places;

        l->workspace = p->checkout ?: xasprintf("%s/" WORKSPACE_WORK, p->directory);
        l->home = xasprintf("%s/" WORKSPACE_HOME, p->directory);
        l->tmp = xasprintf("%s/" WORKSPACE_TMP, p->directory);
        l->mirror = p->mirror;
        l->cache = p->cache;

        int r = account_assume(&l->sandbox->account, error);
        return r < 0 ? r : check_passage(l, error);
}

static int check_places(const Launch *l, Error *error) {
        const char *user = l->sandbox->account.name;

        if (l->places.checkout && access(l->workspace, R_OK | W_OK | X_OK) < 0)
                return error_set_errno(error, errno,
                                       "Agents run as %s, who cannot write to the checkout %s: %m. Name its "
                                       "owner with AgentUser= in node.conf, or let %s write there.",
                                       user, l->places.checkout, user);
        if (l->mirror && access(l->mirror, X_OK) < 0)
                return error_set_errno(error, errno, "Agents run as %s, who cannot enter the mirror %s: %m",
                                       user, l->places.mirror);
        return 0;
}

static int settle_in(const Launch *l, Error *error) {
        struct rlimit files;

        if (getrlimit(RLIMIT_NOFILE, &files) >= 0) {
                files.rlim_cur = MIN(files.rlim_max, WORKER_FILES_MAX);
                (void) setrlimit(RLIMIT_NOFILE, &files);
        }

        _cleanup_close_ int null = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
                return error_set_errno(error, errno, "Cannot open /dev/null: %m");
        if (chdir(l->workspace) < 0)
                return error_set_errno(error, errno, "Cannot enter %s: %m", l->workspace);
        return 0;
}

/* The agent cannot see the configuration, so it gets a copy. */
static int leave_ca_bundle(Launch *l, Error *error) {
        if (l->ca_bundle.size == 0)
                return 0;

        l->ca_bundle_path = xasprintf("%s/.nfltr-ca-bundle.pem", l->home);

        int r = write_file(l->ca_bundle_path, buffer_bytes(&l->ca_bundle), 0644);
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", l->ca_bundle_path) : 0;
}

/* All that can be done while the service manager is still making the scope. */
static int build(Launch *l, Error *error) {
        const Sandbox *s = l->sandbox;
        int r;

        (void) setsid();
        umask(0022);

        if (s->isolated && !s->account.foreign && (r = account_map(&s->account)) < 0)
                return sandbox_error(s, r, "setting up the user namespace", error);
        /* Only now, so that it has the host's mounts as they are at the start of the turn. */
        if (s->isolated && unshare(CLONE_NEWNS) < 0)
                return sandbox_error(s, errno, "creating namespaces", error);

        r = open_host_files(l, error);
        if (r >= 0)
                r = places_prepare(&l->places, s, l->request, error);
        if (r >= 0)
                r = s->isolated ? isolate(l, error) : stay_on_host(l, error);
        if (r >= 0 && !l->places.is_for_inspection)
                r = check_places(l, error);
        if (r >= 0 && !l->places.is_for_inspection)
                r = leave_ca_bundle(l, error);
        return r < 0 ? r : settle_in(l, error);
}

static char *fd_path(int fd) {
        return xasprintf("/proc/self/fd/%d", fd);
}

/* For journal_note(). A stream could carry no fields. */
static void connect_journal(const Launch *l) {
        _cleanup_free_ char *path = fd_path(l->journal_fd);
        _cleanup_close_ int fd = unix_connect(path, SOCK_DGRAM | SOCK_NONBLOCK);

        if (fd >= 0)
                (void) dup2(fd, STDOUT_FILENO);
}

static int worker_error(const Launch *l, int errnum, Error *error) {
        return error_set_errno(
                error, errnum,
                "The user %s cannot run %s: %m. It must be a program that everyone may execute.",
                l->sandbox->account.name, l->sandbox->worker_path);
}

static void add_variable(char ***environment, const char *name, const char *value) {
        if (value)
                strv_take(environment, xasprintf("%s=%s", name, value));
}

static char **make_environment(const Launch *l) {
        const Sandbox *s = l->sandbox;
        char **environment = NULL;

        add_variable(&environment, "HOME", l->home);
        add_variable(&environment, "USER", s->account.name);
        add_variable(&environment, "LOGNAME", s->account.name);
        add_variable(&environment, "SHELL", s->shell);
        add_variable(&environment, "PATH", SANDBOX_PATH);
        add_variable(&environment, "LANG", "C.UTF-8");
        add_variable(&environment, "TMPDIR", l->tmp);
        add_variable(&environment, "NFLTR_MIRROR", l->mirror);
        add_variable(&environment, "NFLTR_CACHE", l->cache);
        network_add_environment(&l->network, l->ca_bundle_path, &environment);
        return environment;
}

static int execute_worker(const Launch *l, Error *error) {
        const Sandbox *s = l->sandbox;
        char *arguments[] = { WORKER_NAME, NULL };
        _cleanup_strv_ char **environment = make_environment(l);

        if (l->journal_fd >= 0)
                connect_journal(l);
        if (!s->isolated && keeper_fork(error) < 0)
                return -ECHILD;

        reset_signals();
        send_report(l->launcher_fd, &(Report) {});
        fexecve(l->worker_fd, arguments, environment);
        return worker_error(l, errno, error);
}

static int execute_command(const Launch *l, Error *error) {
        _cleanup_strv_ char **environment = make_environment(l);
        int fds[N_EXEC_FDS];

        for (int i = 0; i < N_EXEC_FDS; i++)
                fds[i] = WORKER_FD_FIRST + i;
        STRV_FOREACH(variable, l->sandbox->config->agent_environment)
                strv_add(&environment, *variable);

        if (!l->sandbox->isolated && keeper_fork(error) < 0)
                return -ECHILD;

        int r = command_run(fds, l->launcher_fd, environment, error);
        if (r >= 0)
                send_report(l->launcher_fd, &(Report) { .exit_status = r });
        return r;
}

/* We stay, so that the launcher hears of the worker's end, or can bring it about. */
static int execute_inspection(const Launch *l, Error *error) {
        int status;

        pid_t pid = fork();
        if (pid == 0) {
                (void) prctl(PR_SET_PDEATHSIG, SIGKILL);
                reset_signals();
                fexecve(l->worker_fd, (char *[]) { WORKER_NAME, NULL }, (char *[]) { NULL });
                _exit(EXIT_FAILURE);
        }
        if (pid < 0 || waitpid(pid, &status, 0) < 0)
                return error_set_errno(error, errno, "Cannot start a process: %m");
        if (status != 0)
                return error_set(error, ERROR_LAUNCH_FAILED, "The worker died while it read the workspace.");

        send_report(l->launcher_fd, &(Report) {});
        return 0;
}

static int probe(const Launch *l, Error *error) {
        _cleanup_free_ char *worker = fd_path(l->worker_fd);
        const char *claude = l->sandbox->isolated ? SANDBOX_CLAUDE : l->claude;
        Report report = {};

        if (access(worker, X_OK) < 0)
                return worker_error(l, errno, error);

        if (claude_check(l->sandbox, l->claude, claude, error) < 0)
                STRING_COPY(report.claude_error, error->message);
        else
                STRING_COPY(report.claude_path, claude);

        send_report(l->launcher_fd, &report);
        return 0;
}

static size_t count_fds(const Request *request) {
        switch (request->operation) {
        case LAUNCHER__OPERATION__OPERATION_LAUNCH:
                return N_LAUNCH_FDS;
        case LAUNCHER__OPERATION__OPERATION_EXEC:
                return N_EXEC_FDS;
        case LAUNCHER__OPERATION__OPERATION_INSPECT:
                return N_INSPECT_FDS;
        default:
                return 0;
        }
}

static _Noreturn void run_sandbox(Launch *l) {
        DatagramFds fds;
        Error error = {};
        Order order;
        char released;

        close_other_fds(&l->launcher_fd, 1);
        if (datagram_receive(l->launcher_fd, &order, sizeof(order), &fds) != sizeof(order) ||
            fds.n != count_fds(&order.request))
                _exit(EXIT_FAILURE);
        l->request = &order.request;
        l->places.directory = order.directory;

        int r = arrange_fds(l, &fds, &error);
        if (r >= 0)
                r = build(l, &error);

        /* Wait even after a failure, or the scope would fail for want of a process and hide the cause. */
        if (recv(l->launcher_fd, &released, 1, 0) != 1)
                _exit(EXIT_FAILURE);

        if (r >= 0 && request_is_exec(l->request))
                r = execute_command(l, &error);
        else if (r >= 0 && request_is_inspection(l->request))
                r = execute_inspection(l, &error);
        else if (r >= 0)
                r = fds.n > 0 ? execute_worker(l, &error) : probe(l, &error);
        if (r < 0)
                child_report_error(l->launcher_fd, &error);
        _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int child_fork_sandbox(const Sandbox *s, Child *ret, Error *error) {
        unsigned long namespaces = 0;

        if (s->isolated)
                namespaces = CLONE_NEWPID | CLONE_NEWIPC | (s->account.foreign ? 0 : CLONE_NEWUSER);

        pid_t pid = child_fork(namespaces, ret);
        if (pid == 0)
                run_sandbox(&(Launch) { .sandbox = s, .launcher_fd = ret->fd });
        if (pid < 0)
                return s->isolated ? sandbox_error(s, pid, "creating namespaces", error) :
                                     error_set_errno(error, pid, "Cannot start a process: %m");
        return 0;
}

int child_order(const Child *child, const Order *order, const int *fds, Error *error) {
        int r = datagram_send(child->fd, BYTES(order, sizeof(*order)), fds, count_fds(&order->request));

        return r < 0 ? error_set_errno(error, r, "Cannot pass on descriptors: %m") : 0;
}

void child_release(const Child *child) {
        /* If the child is dead, its socket says so next. */
        (void) send(child->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
