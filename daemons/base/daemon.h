#pragma once

#include "base/clock.h"
#include "base/layout.h"

/* Starting again would fail the same way, so neither systemd nor `nfltrctl up` does. */
#define EXIT_PERMANENT 78

/* What every daemon has. */
typedef struct Daemon {
        const char *name;
        Layout layout;
        char *state_directory;
        sd_event *event;

        /* If set, SIGTERM calls this rather than ending the loop. */
        void (*on_stop)(void *userdata);
        /* Must be set before the loop runs. Applies the configuration files, or fails and changes nothing.
         */
        int (*on_reload)(void *userdata, Error *error);
        void *userdata;

        int lock_fd, n_listen_fds;
        /* What it is now, and what the service manager has been told. */
        char *status, *told_status;
        sd_event_source *status_timer;
} Daemon;

/* Parses the command line, creates and locks the state directory, sets up the loop and its watchdog, and
 * calls @run, which ends with daemon_loop(). The signals that it handles and SIGCHLD are blocked, SIGPIPE is
 * ignored and the umask is 0077. Returns the exit status. */
int daemon_main(int argc, char **argv, const char *name, int (*run)(Daemon *daemon, Error *error));
/* Reports readiness and runs until the daemon is told to stop. */
int daemon_loop(Daemon *daemon, Error *error);
/* Reports @error and ends the process as a crash would, with nothing more said or written. Any thread may.
 */
_Noreturn void daemon_die(const Error *error);

/* Sets STATUS=, within half a second, and logs it if @log is set and it changed. */
void daemon_status(Daemon *daemon, bool log, const char *format, ...) _printf_(3, 4);

/* For a thread that works beside the loop. With few CPUs, the loop would wait for its time slices. */
void thread_yield_to_loop(void);

/* For a child whose end nobody waits for. */
void reap_later(sd_event *event, pid_t pid);

typedef struct Listener Listener;
/* Takes over @fd, which is non-blocking. */
typedef void (*AcceptHandler)(int fd, void *userdata);

/* Accepts connections on every socket from the service manager that is local, or else every one that is
 * not. Fails if there is none. */
int daemon_listen(Daemon *daemon, bool local, AcceptHandler handler, void *userdata, Listener **ret,
                  Error *error);
/* Adds a listening socket, which stays the caller's, to *@listener. That may be NULL, and must be freed even
 * after a failure. */
int listener_add(sd_event *event, int fd, AcceptHandler handler, void *userdata, Listener **listener,
                 Error *error);
void listener_set_enabled(Listener *listener, bool is_enabled);
Listener *listener_free(Listener *listener);
DEFINE_CLEANUP(Listener *, listener_free)
