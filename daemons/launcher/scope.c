#include <sys/socket.h>

#include "base/alloc.h"
#include "base/names.h"
#include "base/socket.h"
#include "launcher/scope.h"

#define MANAGER_PATH "/org/freedesktop/systemd1"
#define MANAGER_INTERFACE "org.freedesktop.systemd1.Manager"

/* The manager's private socket saves two hops through the broker, but brings a signal for every change to
 * any unit. So an unused connection is closed. */
#define IDLE_TIMEOUT (10 * USEC_PER_SEC)
#define STOP_TIMEOUT (15 * USEC_PER_SEC)

void scopes_init(Scopes *scopes, sd_event *event, const NodeConfig *config) {
        *scopes = (Scopes) { .event = event, .config = config };
        TAILQ_INIT(&scopes->jobs);
}

void scopes_done(Scopes *scopes) {
        assert(TAILQ_EMPTY(&scopes->jobs));

        sd_event_source_disable_unref(scopes->idle);
        sd_bus_close_unref(scopes->bus);
}

void scope_job_cancel(ScopeJob *job) {
        if (!job->scopes)
                return;

        TAILQ_REMOVE(&job->scopes->jobs, job, link);
        job->scopes = NULL;
        job->call = sd_bus_slot_unref(job->call);
        job->path = mfree(job->path);
}

static void job_finish(ScopeJob *job, const char *failure) {
        scope_job_cancel(job);
        job->on_done(job, failure);
}

static void disconnect(Scopes *scopes) {
        scopes->bus = sd_bus_close_unref(scopes->bus);

        while (!TAILQ_EMPTY(&scopes->jobs))
                job_finish(TAILQ_FIRST(&scopes->jobs), "the service manager hung up");
}

static int on_idle(sd_event_source *source, usec_t now, void *userdata) {
        Scopes *scopes = userdata;

        if (TAILQ_EMPTY(&scopes->jobs))
                disconnect(scopes);
        else
                timer_arm(scopes->event, &scopes->idle, IDLE_TIMEOUT, on_idle, scopes);
        return 0;
}

static void on_job_removed(Scopes *scopes, sd_bus_message *signal) {
        const char *path, *result;
        ScopeJob *job;

        if (sd_bus_message_read(signal, "uoss", NULL, &path, NULL, &result) < 0)
                return;

        TAILQ_FOREACH(job, &scopes->jobs, link)
                if (streq(strempty(job->path), path)) {
                        job_finish(job, streq(result, "done") ? NULL : result);
                        return;
                }
}

static int on_message(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        if (sd_bus_message_is_signal(message, MANAGER_INTERFACE, "JobRemoved"))
                on_job_removed(userdata, message);
        else if (sd_bus_message_is_signal(message, "org.freedesktop.DBus.Local", "Disconnected"))
                disconnect(userdata);
        return 0;
}

static char *manager_socket_path(void) {
        const char *runtime = strempty(getenv("XDG_RUNTIME_DIR"));

        if (geteuid() == 0)
                return xstrdup("/run/systemd/private");
        return runtime[0] == '/' ? xasprintf("%s/systemd/private", runtime) :
                                   xasprintf("/run/user/%u/systemd/private", geteuid());
}

static int open_bus(Scopes *scopes, const char *path) {
        _cleanup_(sd_bus_close_unrefp) sd_bus *bus = NULL;
        _cleanup_close_ int fd = unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK);
        struct ucred peer;

        if (fd < 0)
                return fd;

        /* A manager outside our PID namespace would take our pids for other processes. */
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t) { sizeof(peer) }) < 0 ||
            peer.pid == 0)
                return -EREMOTE;

        int r = sd_bus_new(&bus);
        if (r >= 0)
                r = sd_bus_set_fd(bus, fd, fd);
        if (r < 0)
                return r;
        TAKE_FD(fd);

        r = sd_bus_add_filter(bus, NULL, on_message, scopes);
        if (r >= 0)
                r = sd_bus_start(bus);
        if (r >= 0)
                r = sd_bus_attach_event(bus, scopes->event, SD_EVENT_PRIORITY_NORMAL);
        if (r < 0)
                return r;

        scopes->bus = TAKE_PTR(bus);
        return 0;
}

int scopes_connect(Scopes *scopes, Error *error) {
        if (scopes->bus && sd_bus_is_open(scopes->bus) <= 0)
                disconnect(scopes);

        if (!scopes->bus) {
                _cleanup_free_ char *path = manager_socket_path();

                int r = open_bus(scopes, path);
                if (r < 0)
                        return error_set_errno(
                                error, r,
                                "Cannot reach the service manager at %s: %m. Without systemd, "
                                "use `nfltrctl up`.",
                                path);
        }

        timer_arm(scopes->event, &scopes->idle, IDLE_TIMEOUT, on_idle, scopes);
        return 0;
}

static int append_limit(sd_bus_message *call, const char *property, uint64_t value) {
        return value > 0 ? sd_bus_message_append(call, "(sv)", property, "t", value) : 0;
}

static int append_properties(sd_bus_message *call, const NodeConfig *config, const char *description,
                             pid_t pid) {
        /* A failed scope would keep its name, and by default one compiler that runs out of memory would end
         * the whole turn. At shutdown it stops with its slice, so it needs no dependency of its own. */
        /* clang-format off */
        int r = sd_bus_message_append(call, "(sv)(sv)(sv)(sv)(sv)(sv)(sv)",
                                      "Description", "s", description,
                                      "Slice", "s", "nfltr-agents.slice",
                                      "PIDs", "au", 1, (uint32_t) pid,
                                      "DefaultDependencies", "b", false,
                                      "CollectMode", "s", "inactive-or-failed",
                                      "OOMPolicy", "s", "continue",
                                      "TimeoutStopUSec", "t", STOP_TIMEOUT);
        /* clang-format on */
        if (r >= 0)
                r = append_limit(call, "MemoryMax", config->memory_max);
        if (r >= 0)
                r = append_limit(call, "CPUQuotaPerSecUSec", config->cpu_quota_percent * USEC_PER_SEC / 100);
        if (r >= 0)
                r = append_limit(call, "TasksMax", config->tasks_max);
        return r;
}

static int on_job_queued(sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const sd_bus_error *refusal = sd_bus_message_get_error(reply);
        ScopeJob *job = userdata;
        const char *path;

        if (refusal)
                job_finish(job, refusal->message ?: refusal->name);
        else if (sd_bus_message_read(reply, "o", &path) <= 0)
                job_finish(job, "the reply is malformed");
        else
                job->path = xstrdup(path);
        return 0;
}

int scope_job_start(ScopeJob *job, Scopes *scopes, const char *agent_id, unsigned turn, pid_t pid,
                    Error *error) {
        _cleanup_(sd_bus_message_unrefp) sd_bus_message *call = NULL;
        _cleanup_free_ char *name = agent_scope_name(agent_id, turn);
        _cleanup_free_ char *description = turn > 0 ? xasprintf("nfltr agent %s, turn %u", agent_id, turn) :
                                                      xstrdup("nfltr sandbox check");

        int r = sd_bus_message_new_method_call(scopes->bus, &call, NULL, MANAGER_PATH, MANAGER_INTERFACE,
                                               "StartTransientUnit");
        if (r >= 0)
                r = sd_bus_message_append(call, "ss", name, "fail");
        if (r >= 0)
                r = sd_bus_message_open_container(call, 'a', "(sv)");
        if (r >= 0)
                r = append_properties(call, scopes->config, description, pid);
        if (r >= 0)
                r = sd_bus_message_close_container(call);
        if (r >= 0)
                r = sd_bus_message_append(call, "a(sa(sv))", 0);
        if (r >= 0)
                r = sd_bus_call_async(scopes->bus, &job->call, call, on_job_queued, job, 0);
        if (r < 0)
                return error_set_errno(error, r, "Cannot ask the service manager for %s: %m", name);

        job->scopes = scopes;
        TAILQ_INSERT_TAIL(&scopes->jobs, job, link);
        return 0;
}
