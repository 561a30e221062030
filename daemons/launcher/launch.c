#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "base/network.h"
#include "base/socket.h"
#include "launcher/claude.h"
#include "launcher/command.h"
#include "launcher/confine.h"
#include "launcher/keeper.h"
#include "launcher/launch.h"
#include "launcher/process.h"
#include "launcher/request.h"
#include "launcher/root.h"
#include "launcher/workspace.h"

#define WORKER_NAME "nfltr-agent"
/* The worker's end of the socket to the launcher. */
#define LAUNCHER_FD 3
#define WORKER_FILES_MAX 1024

/* A sandbox under construction, in the child. Exit or exec releases it. */
typedef struct Launch {
        const Sandbox *sandbox;
        const Request *request;
        Places places;
        int worker_fd, journal_fd;
        bool is_released;
        char *claude;
        NetworkConfig network;
        Buffer ca_bundle;
        char *ca_bundle_path;
        /* As the agent sees them. */
        const char *workspace, *home, *tmp, *mirror, *cache;
} Launch;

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

static int build(Launch *l, Error *error) {
        const Sandbox *s = l->sandbox;
        int r;

        (void) setsid();
        umask(0022);

        if (s->isolated && !s->account.foreign && (r = account_map(&s->account)) < 0)
                return sandbox_error(s, r, "setting up the user namespace", error);
        /* Here rather than in clone(), where copying the host's mounts would hold up the launcher. */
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
        child_report(LAUNCHER_FD, &(Report) {});
        fexecve(l->worker_fd, arguments, environment);
        return worker_error(l, errno, error);
}

static int execute_command(const Launch *l, Error *error) {
        _cleanup_strv_ char **environment = make_environment(l);
        DatagramFds fds;

        if (datagram_receive(LAUNCHER_FD, NULL, 0, &fds) < 0 || fds.n != N_EXEC_FDS)
                return error_set(error, ERROR_LAUNCH_FAILED, "Cannot take over the command's descriptors.");

        STRV_FOREACH(variable, l->sandbox->config->agent_environment)
                strv_add(&environment, *variable);

        if (!l->sandbox->isolated && keeper_fork(error) < 0)
                return -ECHILD;

        int r = command_run(fds.fds, LAUNCHER_FD, environment, error);
        if (r >= 0)
                child_report(LAUNCHER_FD, &(Report) { .exit_status = r });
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

        child_report(LAUNCHER_FD, &(Report) {});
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

        child_report(LAUNCHER_FD, &report);
        return 0;
}

/* Leaves the datagram to the process that is to have its descriptors. */
static void await_release(Launch *l) {
        if (!EXCHANGE(l->is_released, true) && recv(LAUNCHER_FD, &(char) { 0 }, 1, MSG_PEEK) != 1)
                _exit(EXIT_SUCCESS);
}

static int execute(Launch *l, Error *error) {
        /* A worker waits by itself, so it can load while its scope is being made. */
        if (l->request->operation != LAUNCHER__OPERATION__OPERATION_LAUNCH || !l->sandbox->isolated)
                await_release(l);

        switch (l->request->operation) {
        case LAUNCHER__OPERATION__OPERATION_LAUNCH:
                return execute_worker(l, error);
        case LAUNCHER__OPERATION__OPERATION_EXEC:
                return execute_command(l, error);
        case LAUNCHER__OPERATION__OPERATION_INSPECT:
                return execute_inspection(l, error);
        default:
                return probe(l, error);
        }
}

static _Noreturn void run_sandbox(Launch *l, int launcher_fd) {
        Error error = {};

        if (dup2(launcher_fd, LAUNCHER_FD) < 0 || fcntl(LAUNCHER_FD, F_SETFD, 0) < 0)
                _exit(EXIT_FAILURE);
        close_other_fds((int[]) { LAUNCHER_FD }, 1);

        int r = build(l, &error);
        if (r >= 0)
                r = execute(l, &error);

        /* Even after a failure, or the scope would fail for want of a process and hide the cause. */
        await_release(l);
        if (r < 0)
                child_report_error(LAUNCHER_FD, &error);
        /* Left unread, it would tell the launcher that we were killed. */
        (void) recv(LAUNCHER_FD, NULL, 0, MSG_DONTWAIT);
        _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int launch_fork(const Sandbox *s, const Request *request, const char *directory, Child *ret, Error *error) {
        unsigned long namespaces = 0;

        if (s->isolated)
                namespaces = CLONE_NEWPID | CLONE_NEWIPC | (s->account.foreign ? 0 : CLONE_NEWUSER);

        pid_t pid = child_fork(namespaces, ret);
        if (pid == 0)
                run_sandbox(&(Launch) { s, request, .places.directory = directory }, ret->fd);
        if (pid < 0)
                return s->isolated ? sandbox_error(s, pid, "creating namespaces", error) :
                                     error_set_errno(error, pid, "Cannot start a process: %m");
        return 0;
}
