#include <sys/socket.h>
#include <sys/wait.h>

#include "base/config.h"
#include "base/fs.h"
#include "base/log.h"
#include "launcher/keeper.h"
#include "launcher/operation.h"
#include "launcher/places.h"
#include "launcher/process.h"
#include "launcher/workspace.h"

#define COMMANDS "commands"
#define OPERATION_TIMEOUT (60 * USEC_PER_SEC)
#define CHILD_KILLED                                                                              \
        "The launcher's child was killed before it was done. If nobody stopped the agent, check " \
        "MemoryMax= and the journal."

/* A request on its way to a reply. Each function that starts one returns 1 if the reply comes later. */
typedef struct Operation {
        Launcher *launcher;
        TAILQ_ENTRY(Operation) link;
        Request request;
        ReplyHandler handler;
        void *userdata;

        char *directory;
        /* The agent's turn that was running when the request came. */
        Turn running;
        Child child;
        /* The request's, until the child is released. */
        DatagramFds fds;
        ScopeJob scope_job;
        bool scoped, reported;
        Report report;
        /* How a command ended, while its directory is being deleted. */
        Report *outcome;
        sd_event_source *io, *deadline;
} Operation;

/* Until here the child was not reaped, so its pid was safe to signal and to give to the service manager. */
static void let_go_of_child(Operation *o, bool kill_it) {
        if (o->child.pid <= 0)
                return;
        if (kill_it)
                (void) kill(o->child.pid, SIGKILL);
        reap_later(o->launcher->daemon->event, o->child.pid);
}

static void stop_watching(Operation *o) {
        scope_job_cancel(&o->scope_job);
        o->io = sd_event_source_disable_unref(o->io);
        o->deadline = sd_event_source_disable_unref(o->deadline);
        datagram_fds_done(&o->fds);
        safe_close(o->child.fd);
        o->child = NO_CHILD;
        o->reported = false;
}

static void operation_free(Operation *o) {
        TAILQ_REMOVE(&o->launcher->operations, o, link);
        stop_watching(o);
        free(o->outcome);
        turn_done(&o->running);
        free(o->directory);
        free(o);
}

static int start_removal(Operation *o, Error *error);

/* However a command ends, its directory goes before the reply does. */
static int clear_command(Operation *o, const char *failure, Error *error) {
        o->outcome = new0(Report, 1);
        o->outcome->exit_status = o->report.exit_status;
        STRING_COPY(o->outcome->error, failure);

        let_go_of_child(o, false);
        stop_watching(o);
        return start_removal(o, error);
}

/* @failure is empty on success. */
static void operation_finish(Operation *o, const char *failure) {
        Launcher__Reply reply = LAUNCHER__REPLY__INIT;
        Error error;

        if (request_is_exec(&o->request) && !o->outcome) {
                if (clear_command(o, failure, &error) > 0)
                        return;
                failure = error.message;
        }
        if (o->outcome) {
                reply.exit_status = o->outcome->exit_status;
                failure = o->outcome->error[0] ? o->outcome->error : failure;
        }

        reply.serial = o->request.serial;
        reply.error = (char *) failure;
        reply.scopes = o->scoped;
        reply.claude_path = o->report.claude_path;
        reply.claude_error = o->report.claude_error;
        o->handler(&reply, o->userdata);

        if (!isempty(failure))
                (void) log_full(LOG_WARNING, o->request.agent_id[0] ? o->request.agent_id : NULL, 0, "%s",
                                failure);
        else if (o->launcher->sandbox)
                spare_replace(&o->launcher->spare, o->launcher->sandbox, &o->request, o->scoped);
        let_go_of_child(o, !isempty(failure));
        operation_free(o);
}

static int on_deadline(sd_event_source *source, usec_t now, void *userdata) {
        Operation *o = userdata;

        operation_finish(o,
                         o->scope_job.scopes ?
                                 "The service manager did not start a scope in time. See its journal." :
                                 "The agent's process is stuck in the kernel. Look for a hung file system.");
        return 0;
}

static void arm_deadline(Operation *o) {
        timer_arm(o->launcher->daemon->event, &o->deadline, OPERATION_TIMEOUT, on_deadline, o);
}

static int watch(Operation *o, int fd, sd_event_io_handler_t callback, Error *error) {
        int r = sd_event_add_io(o->launcher->daemon->event, &o->io, fd, EPOLLIN, callback, o);

        return r < 0 ? error_set_errno(error, r, "Cannot watch a process: %m") : 1;
}

/* The worker closes its end once it has the descriptors. If it dies before that, the socket is reset. */
static int on_report(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Operation *o = userdata;
        ssize_t n;

        while ((n = recv(fd, &o->report, sizeof(o->report), MSG_DONTWAIT)) > 0)
                o->reported = true;

        if (n == 0 || errno != EAGAIN)
                operation_finish(o, n == 0 && o->reported ? o->report.error : CHILD_KILLED);
        return 0;
}

static int release_child(Operation *o, Error *error) {
        /* A command takes as long as it likes. */
        if (request_is_exec(&o->request))
                o->deadline = sd_event_source_disable_unref(o->deadline);

        if (child_release(&o->child, &o->fds) < 0)
                return error_set(error, ERROR_LAUNCH_FAILED, CHILD_KILLED);

        datagram_fds_done(&o->fds);
        return watch(o, o->child.fd, on_report, error);
}

static void on_scope(ScopeJob *job, const char *failure) {
        Operation *o = container_of(job, Operation, scope_job);
        Error error;

        if (failure)
                (void) error_set(&error, ERROR_LAUNCH_FAILED,
                                 "The service manager did not start the agent's scope (%s). See `journalctl "
                                 "%s-u 'nfltr-agent*'`.",
                                 failure, geteuid() == 0 ? "" : "--user ");
        if (failure || release_child(o, &error) < 0)
                operation_finish(o, error.message);
}

static int prepare_sandbox(Launcher *l, Error *error) {
        return l->sandbox ? 0 : sandbox_new(l->daemon, &l->config, &l->sandbox, error);
}

static int get_child(Operation *o, Error *error) {
        Launcher *l = o->launcher;

        if (spare_take(&l->spare, &o->request, o->directory, &o->child))
                return 0;

        int r = request_is_inspection(&o->request) ? 0 : workspace_create(o->directory, error);
        return r < 0 ? r : launch_fork(l->sandbox, &o->request, o->directory, &o->child, error);
}

/* Turn 0 is a probe or an inspection, which ends by the deadline. */
static int start_sandbox(Operation *o, const char *agent_id, unsigned turn, Error *error) {
        Launcher *l = o->launcher;

        int r = prepare_sandbox(l, error);
        if (r < 0)
                return r;

        r = scopes_connect(&l->scopes, error);
        if (r < 0 && l->daemon->layout.scope != SCOPE_DIRECTORY && l->sandbox->isolated)
                return r;
        o->scoped = r >= 0;

        r = get_child(o, error);
        if (r >= 0 && o->scoped)
                r = scope_job_start(&o->scope_job, &l->scopes, agent_id, turn, o->child.pid, error);
        if (r < 0)
                return r;

        /* Before the child is released, so that no turn ever runs which a later launcher cannot kill. */
        if (turn > 0)
                r = turn_record(o->directory, turn, o->child.pid,
                                l->sandbox->isolated ? SIGKILL : KEEPER_SIGNAL);
        if (r < 0)
                return error_set_errno(error, r, "Cannot record the turn in %s: %m", o->directory);

        arm_deadline(o);
        return o->scoped ? 1 : release_child(o, error);
}

/* Children that have been forked have their own copy. */
static int reload(void *userdata, Error *error) {
        Launcher *l = userdata;

        int r = node_config_reload(&l->daemon->layout, &l->config, error);
        if (r < 0)
                return r;

        spare_dismiss(&l->spare);
        l->sandbox = sandbox_free(l->sandbox);
        return r;
}

/* Its scope has a name of its own, since several may run at once. */
static int start_visit(Operation *o, Error *error) {
        char id[AGENT_ID_SIZE];

        agent_id_make(id);
        return start_sandbox(o, id, 0, error);
}

static int start_probe(Operation *o, Error *error) {
        /* The node has just accepted the files, so they were changed again since. */
        if (o->request.reload && reload(o->launcher, error) < 0)
                log_record(RECORD(RELOAD_FAILED), "Keeping the old configuration. %s", error->message);

        return start_visit(o, error);
}

/* Returns 1 if a turn was running. One that is not older than @limit is left alone, and is an error. */
static int end_running_turn(Operation *o, uint64_t limit, Error *error) {
        int r = turn_find(o->directory, &o->running);
        if (r == 0)
                return 0;
        if (r > 0 && o->running.number >= limit)
                return error_set(error, ERROR_ALREADY_EXISTS, "Turn %u of this agent is running already.",
                                 o->running.number);

        if (r > 0)
                r = turn_kill(&o->running);
        return r < 0 ? error_set_errno(error, r, "Cannot kill the agent's processes: %m") : 1;
}

static int start_launch(Operation *o, Error *error) {
        Operation *other;

        TAILQ_FOREACH(other, &o->launcher->operations, link)
                if (other->request.operation == LAUNCHER__OPERATION__OPERATION_REMOVE &&
                    streq(other->directory, o->directory))
                        return error_set(error, ERROR_LAUNCH_FAILED,
                                         "The agent's workspace is being deleted.");

        /* The last turn's worker may still be on its way out. */
        int r = end_running_turn(o, o->request.turn, error);
        return r < 0 ? r : start_sandbox(o, o->request.agent_id, o->request.turn, error);
}

static int on_turn_gone(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        operation_finish(userdata, "");
        return 0;
}

static int start_kill(Operation *o, Error *error) {
        int r = end_running_turn(o, UINT64_MAX, error);
        if (r <= 0)
                return r;

        arm_deadline(o);
        return watch(o, o->running.pidfd, on_turn_gone, error);
}

static int on_removed(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Operation *o = userdata;
        bool has_reported = recv(fd, &o->report, sizeof(o->report), MSG_DONTWAIT) > 0;

        o->io = sd_event_source_disable_unref(o->io);
        if (has_reported)
                removers_put_back(&o->launcher->removers, EXCHANGE(o->child, NO_CHILD));
        operation_finish(o, has_reported ? o->report.error : CHILD_KILLED);
        return 0;
}

static int start_removal(Operation *o, Error *error) {
        int r = end_running_turn(o, UINT64_MAX, error);

        if (r >= 0)
                r = removers_start(&o->launcher->removers, o->directory, o->running.pidfd, &o->child, error);
        return r < 0 ? r : watch(o, o->child.fd, on_removed, error);
}

static int operation_start(Operation *o, Error *error) {
        switch (o->request.operation) {
        case LAUNCHER__OPERATION__OPERATION_LAUNCH:
                return start_launch(o, error);
        case LAUNCHER__OPERATION__OPERATION_KILL:
                return start_kill(o, error);
        case LAUNCHER__OPERATION__OPERATION_REMOVE:
                return start_removal(o, error);
        case LAUNCHER__OPERATION__OPERATION_EXEC:
                return start_sandbox(o, basename(o->directory), 1, error);
        case LAUNCHER__OPERATION__OPERATION_INSPECT:
                return start_visit(o, error);
        default:
                return start_probe(o, error);
        }
}

static char *directory_of(const Daemon *daemon, const Request *request) {
        if (request_is_exec(request)) {
                char id[AGENT_ID_SIZE];

                agent_id_make(id);
                return xasprintf("%s/" COMMANDS "/%s", daemon->state_directory, id);
        }
        if (request->agent_id[0])
                return xasprintf("%s/agents/%s", daemon->state_directory, request->agent_id);
        if (request->operation == LAUNCHER__OPERATION__OPERATION_REMOVE)
                return cache_directory(daemon, request->cache);
        /* Probes run no code, so they share directories that stay empty. */
        return xasprintf("%s/probe", daemon->state_directory);
}

static void perform_in(Launcher *launcher, const char *directory, const Request *request, DatagramFds fds,
                       ReplyHandler handler, void *userdata) {
        Operation *o = new0(Operation, 1);
        Error error;

        *o = (Operation) {
                .launcher = launcher,
                .request = *request,
                .handler = handler,
                .userdata = userdata,
                .directory = xstrdup(directory),
                .running.pidfd = -1,
                .child = NO_CHILD,
                .fds = fds,
                .scope_job.on_done = on_scope,
        };
        TAILQ_INSERT_TAIL(&launcher->operations, o, link);

        int r = operation_start(o, &error);
        if (r <= 0)
                operation_finish(o, r < 0 ? error.message : "");
}

void launcher_perform(Launcher *launcher, const Request *request, DatagramFds fds, ReplyHandler handler,
                      void *userdata) {
        _cleanup_free_ char *directory = directory_of(launcher->daemon, request);

        perform_in(launcher, directory, request, fds, handler, userdata);
}

static void ignore_reply(const Launcher__Reply *reply, void *userdata) {
}

/* Commands end with their launcher, which then cannot delete their directories. */
static void clear_old_commands(Launcher *l) {
        _cleanup_free_ char *parent = xasprintf("%s/" COMMANDS, l->daemon->state_directory);
        _cleanup_strv_ char **ids = NULL;

        (void) list_directory(parent, &ids);
        STRV_FOREACH(id, ids) {
                _cleanup_free_ char *directory = xasprintf("%s/%s", parent, *id);

                if (agent_id_is_valid(*id))
                        perform_in(l, directory,
                                   &(Request) { .operation = LAUNCHER__OPERATION__OPERATION_REMOVE },
                                   (DatagramFds) {}, ignore_reply, NULL);
        }
}

int launcher_init(Launcher *l, Daemon *daemon, Error *error) {
        *l = (Launcher) { .daemon = daemon, .removers.event = daemon->event };
        TAILQ_INIT(&l->operations);
        spare_init(&l->spare, daemon);
        scopes_init(&l->scopes, daemon->event, &l->config);

        daemon->on_reload = reload;
        daemon->userdata = l;

        clear_old_commands(l);
        return config_load(&daemon->layout, "node", node_settings, &l->config, error);
}

void launcher_done(Launcher *l) {
        /* A child that is not yet released exits when its socket closes. */
        TAILQ_FOREACH_SAFE(o, &l->operations, link)
                operation_free(o);

        spare_done(&l->spare);
        removers_done(&l->removers);
        scopes_done(&l->scopes);
        sandbox_free(l->sandbox);
        node_config_done(&l->config);
}
