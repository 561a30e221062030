#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "base/daemon.h"
#include "base/fs.h"
#include "base/journal.h"
#include "base/log.h"
#include "base/network.h"
#include "base/reload.h"

#define ACCEPT_PAUSE (100 * USEC_PER_MSEC)
/* systemd answers each new status by broadcasting the unit's properties, and a turn changes it twice. */
#define STATUS_DELAY (500 * USEC_PER_MSEC)

struct Listener {
        Listener *next;
        sd_event_source *source, *pause;
        AcceptHandler handler;
        void *userdata;
};

static int parse_arguments(Daemon *d, int argc, char **argv, const char *program, Error *error) {
        static const struct option options[] = {
                { "system", no_argument, NULL, 's' },
                { "user", no_argument, NULL, 'u' },
                { "dir", required_argument, NULL, 'd' },
                { "help", no_argument, NULL, 'h' },
                { "version", no_argument, NULL, 'v' },
                { "reload", required_argument, NULL, 'r' },
                {},
        };
        Scope scope = SCOPE_SYSTEM;
        const char *directory = NULL;
        int c;

        while ((c = getopt_long(argc, argv, "h", options, NULL)) >= 0 && c != '?')
                if (c == 'h') {
                        printf("Usage: %s [--system | --user | --dir DIR | --reload PID]\n\n"
                               "systemd or `nfltrctl up` starts this daemon and hands it its sockets.\n",
                               program);
                        return 0;
                } else if (c == 'v') {
                        puts("nfltr " NFLTR_VERSION);
                        return 0;
                } else if (c == 'r') {
                        return reload_request(optarg, error);
                } else {
                        scope = c == 'd' ? SCOPE_DIRECTORY : c == 'u' ? SCOPE_USER : SCOPE_SYSTEM;
                        directory = optarg;
                }

        if (c == '?' || optind < argc)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Unknown argument. Try --help.");
        return layout_init(&d->layout, scope, directory, error) < 0 ? -EINVAL : 1;
}

static int lock_state(Daemon *d, Error *error) {
        struct stat st;

        d->state_directory = layout_state_path(&d->layout, d->name);

        int r = make_directory(d->state_directory, 0700);
        if (r >= 0)
                r = d->lock_fd = errno_result(open(d->state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (r < 0)
                return error_set_errno(error, r, "Cannot create %s: %m", d->state_directory);

        /* Others may pass through, as agents do through the launcher's. */
        if (fstat(d->lock_fd, &st) >= 0 && (st.st_mode & 0066))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Other users can read or change %s, which holds keys or agents' work. Run "
                                 "`chmod 700 %s`, and start again.",
                                 d->state_directory, d->state_directory);

        if (flock(d->lock_fd, LOCK_EX | LOCK_NB) < 0)
                return error_set_errno(error, errno, "Another nfltr-%s is using %s. Stop it first.", d->name,
                                       d->state_directory);
        return 0;
}

static int on_stop_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
        Daemon *d = userdata;

        (void) sd_notify(false, "STOPPING=1");
        if (!d->on_stop)
                return sd_event_exit(d->event, 0);

        EXCHANGE(d->on_stop, NULL)(d->userdata);
        return 0;
}

static int set_up_loop(Daemon *d, Error *error) {
        struct rlimit files;
        sigset_t mask;

        sigemptyset(&mask);
        sigaddset(&mask, SIGTERM);
        sigaddset(&mask, SIGINT);
        sigaddset(&mask, SIGCHLD);
        sigaddset(&mask, SIGHUP);
        sigaddset(&mask, SIGNAL_RELOAD);
        sigprocmask(SIG_BLOCK, &mask, NULL);
        signal(SIGPIPE, SIG_IGN);

        if (getrlimit(RLIMIT_NOFILE, &files) >= 0) {
                files.rlim_cur = files.rlim_max;
                (void) setrlimit(RLIMIT_NOFILE, &files);
        }

        int r = d->n_listen_fds = sd_listen_fds(true);
        if (r >= 0)
                r = sd_event_default(&d->event);
        if (r >= 0)
                r = sd_event_add_signal(d->event, NULL, SIGTERM, on_stop_signal, d);
        if (r >= 0)
                r = sd_event_add_signal(d->event, NULL, SIGINT, on_stop_signal, d);
        if (r >= 0)
                r = reload_listen(d);
        if (r >= 0)
                r = sd_event_set_watchdog(d->event, true);
        return r < 0 ? error_set_errno(error, r, "Cannot set up the event loop: %m") : 0;
}

static void daemon_done(Daemon *d) {
        journal_finish();
        sd_event_source_disable_unref(d->status_timer);
        sd_event_unref(d->event);
        safe_close(d->lock_fd);
        free(d->state_directory);
        free(d->status);
        free(d->told_status);
        network_set_directory(NULL);
        layout_done(&d->layout);
}

static int report(const Error *error) {
        log_error("%s", error->message);
        (void) sd_notifyf(false, "STATUS=%s", error->message);
        return error->code == ERROR_INVALID_ARGUMENT ? EXIT_PERMANENT : EXIT_FAILURE;
}

void daemon_die(const Error *error) {
        int status = report(error);

        journal_finish();
        _exit(status);
}

int daemon_main(int argc, char **argv, const char *name, int (*run)(Daemon *daemon, Error *error)) {
        _cleanup_free_ char *program = xasprintf("nfltr-%s", name);
        _cleanup_(daemon_done) Daemon d = { .name = name, .lock_fd = -1 };
        Error error = {};

        log_open(program);
        umask(0077);

        int r = parse_arguments(&d, argc, argv, program, &error);
        network_set_directory(d.layout.config);
        if (r == 0 ||
            (r > 0 && lock_state(&d, &error) >= 0 && set_up_loop(&d, &error) >= 0 && run(&d, &error) >= 0))
                return EXIT_SUCCESS;

        return report(&error);
}

int daemon_loop(Daemon *daemon, Error *error) {
        (void) sd_notify(false, "READY=1");

        int r = sd_event_loop(daemon->event);
        return r < 0 ? error_set_errno(error, r, "Stopping after a failure: %m") : 0;
}

static void tell_status(Daemon *d) {
        if (streq(d->status, strempty(d->told_status)))
                return;

        string_replace(&d->told_status, d->status);
        (void) sd_notifyf(false, "STATUS=%s", d->status);
}

static int on_status_due(sd_event_source *source, usec_t now, void *userdata) {
        tell_status(userdata);
        return 0;
}

void daemon_status(Daemon *daemon, bool log, const char *format, ...) {
        char status[ERROR_SIZE_MAX];
        va_list ap;

        va_start(ap, format);
        vsnprintf(status, sizeof(status), format, ap);
        va_end(ap);

        if (streq(status, strempty(daemon->status)))
                return;

        string_replace(&daemon->status, status);
        if (!daemon->told_status)
                tell_status(daemon);
        else if (!daemon->status_timer || sd_event_source_get_enabled(daemon->status_timer, NULL) <= 0)
                timer_arm(daemon->event, &daemon->status_timer, STATUS_DELAY, on_status_due, daemon);
        if (log)
                log_info("%s", status);
}

void thread_yield_to_loop(void) {
        (void) setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 10);
}

static int on_child_exit(sd_event_source *source, const siginfo_t *info, void *userdata) {
        /* That drops the only reference. The loop reaps the child. */
        return sd_event_source_set_floating(source, false);
}

void reap_later(sd_event *event, pid_t pid) {
        (void) sd_event_add_child(event, NULL, pid, WEXITED, on_child_exit, NULL);
}

static int on_pause_over(sd_event_source *source, usec_t now, void *userdata) {
        return sd_event_source_set_enabled(((Listener *) userdata)->source, SD_EVENT_ON);
}

static int on_connection(sd_event_source *source, int listen_fd, uint32_t events, void *userdata) {
        Listener *l = userdata;

        int fd = accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
                l->handler(fd, l->userdata);
        else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
                /* The connection stays pending, so carrying on would spin. */
                (void) log_warning_errno(errno, "Cannot accept a connection, pausing: %m");
                (void) sd_event_source_set_enabled(source, SD_EVENT_OFF);
                timer_arm(sd_event_source_get_event(source), &l->pause, ACCEPT_PAUSE, on_pause_over, l);
        }
        return 0;
}

int listener_add(sd_event *event, int fd, AcceptHandler handler, void *userdata, Listener **listener,
                 Error *error) {
        Listener *l = new0(Listener, 1);

        *l = (Listener) { .next = *listener, .handler = handler, .userdata = userdata };
        *listener = l;

        int r = errno_result(fcntl(fd, F_SETFL, O_NONBLOCK));
        if (r >= 0)
                r = sd_event_add_io(event, &l->source, fd, EPOLLIN, on_connection, l);
        return r < 0 ? error_set_errno(error, r, "Cannot listen: %m") : 0;
}

int daemon_listen(Daemon *daemon, bool local, AcceptHandler handler, void *userdata, Listener **ret,
                  Error *error) {
        _cleanup_(listener_freep) Listener *first = NULL;

        for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + daemon->n_listen_fds; fd++)
                if ((sd_is_socket(fd, AF_UNIX, 0, 1) > 0) == local &&
                    listener_add(daemon->event, fd, handler, userdata, &first, error) < 0)
                        return -EIO;

        if (!first)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Got no %s socket. Start this daemon with systemctl or `nfltrctl up`.",
                                 local ? "control" : "network");

        *ret = TAKE_PTR(first);
        return 0;
}

void listener_set_enabled(Listener *listener, bool is_enabled) {
        for (; listener; listener = listener->next)
                (void) sd_event_source_set_enabled(listener->source,
                                                   is_enabled ? SD_EVENT_ON : SD_EVENT_OFF);
}

Listener *listener_free(Listener *listener) {
        while (listener) {
                sd_event_source_disable_unref(listener->source);
                sd_event_source_disable_unref(listener->pause);
                free(EXCHANGE(listener, listener->next));
        }
        return NULL;
}
