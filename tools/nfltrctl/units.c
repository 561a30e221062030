#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/program.h"
#include "nfltrctl/cli.h"
#include "nfltrctl/drop-in.h"
#include "nfltrctl/units.h"

#define USER_MANAGER_TIMEOUT (10 * USEC_PER_SEC)

static bool succeeds(const char *command_line) {
        _cleanup_strv_ char **words = strv_split(command_line, " ");

        return program_succeeds(&(Program) {
                words, .fds = { FD_INHERIT, FD_INHERIT, FD_INHERIT, FD_INHERIT }, .searches_path = true });
}

/* After su, and under cron, no session has set the variable by which systemctl finds the user's manager. */
static const char *ensure_runtime_directory(void) {
        _cleanup_free_ char *runtime = xasprintf("/run/user/%u", getuid());

        (void) setenv("XDG_RUNTIME_DIR", runtime, isempty(getenv("XDG_RUNTIME_DIR")));
        return getenv("XDG_RUNTIME_DIR");
}

static char *systemctl(const Layout *layout, const char *arguments) {
        if (layout->scope == SCOPE_USER)
                (void) ensure_runtime_directory();
        return xasprintf("systemctl%s --quiet %s", layout->scope == SCOPE_USER ? " --user" : "", arguments);
}

void units_linger(const Layout *layout) {
        _cleanup_free_ char *linger = xasprintf("loginctl --no-ask-password enable-linger %u", getuid());

        if (layout->scope == SCOPE_USER && !succeeds(linger))
                print_note("Without lingering, nfltr stops when you log out. To mend that: sudo loginctl "
                           "enable-linger %u",
                           getuid());
}

static int prepare_user_manager(const Layout *layout, Error *error) {
        _cleanup_free_ char *socket = xasprintf("%s/systemd/private", ensure_runtime_directory());

        /* Without a session, only lingering starts the manager. */
        if (access(socket, F_OK) < 0)
                units_linger(layout);

        for (usec_t waited = 0; access(socket, F_OK) < 0; waited += 50 * USEC_PER_MSEC) {
                if (waited >= USER_MANAGER_TIMEOUT)
                        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                                         "Your user has no service manager. Log in directly rather than "
                                         "with su, or use sudo.");
                usleep(50 * USEC_PER_MSEC);
        }
        return 0;
}

int units_prepare(const Layout *layout, Error *error) {
        if (layout->scope == SCOPE_DIRECTORY)
                return 0;
        if (sd_booted() <= 0)
                return error_set(
                        error, ERROR_DAEMON_UNREACHABLE,
                        "systemd is not running here. `nfltrctl up --dir DIR` runs a fleet without it.");
        if (layout->scope == SCOPE_USER)
                return prepare_user_manager(layout, error);
        if (geteuid() != 0)
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "System units need root. Use sudo, or --user.");
        return 0;
}

int units_control(const Layout *layout, const char *arguments, Error *error) {
        _cleanup_free_ char *command = systemctl(layout, arguments);

        if (layout->scope == SCOPE_DIRECTORY || succeeds(command))
                return 0;
        return error_set(
                error, ERROR_DAEMON_UNREACHABLE,
                "`%s` failed. If nfltr's units are installed, `journalctl%s -eu 'nfltr-*'` says why.",
                command, layout->scope == SCOPE_USER ? " --user" : "");
}

int units_control_daemon(const Layout *layout, const char *command, const char *daemon, Error *error) {
        _cleanup_free_ char *arguments = xasprintf("%s nfltr-%s.service", command, daemon);

        return units_control(layout, arguments, error);
}

bool units_is_active(const Layout *layout, const char *unit) {
        _cleanup_free_ char *arguments = xasprintf("is-active %s", unit),
                            *command = systemctl(layout, arguments);

        return layout->scope == SCOPE_DIRECTORY || succeeds(command);
}

/* The configuration is /etc/nfltr or ~/.config/nfltr, and systemd's lies beside it. */
static char *relay_socket_drop_ins(const Layout *layout) {
        return xasprintf("%.*s/systemd/%s/nfltr-relay.socket.d",
                         (int) (strrchr(layout->config, '/') - layout->config), layout->config,
                         layout->scope == SCOPE_USER ? "user" : "system");
}

char *units_relay_listener(const Layout *layout) {
        _cleanup_free_ char *directory = relay_socket_drop_ins(layout),
                            *path = xasprintf("%s/50-nfltrctl.conf", directory);
        _cleanup_buffer_ Buffer text = {};

        (void) read_file(path, MIB, &text);

        _cleanup_strv_ char **lines = strv_split(buffer_string(&text), "\n");
        const char *address = strv_lookup(lines, "ListenStream");

        return isempty(address) ? NULL : xstrdup(address);
}

int units_set_relay_listener(const Layout *layout, const char *address, Error *error) {
        _cleanup_free_ char *directory = relay_socket_drop_ins(layout);
        _cleanup_free_ char *text = xasprintf("[Socket]\nListenStream=\nListenStream=%s\n", address);

        int r = layout->scope == SCOPE_DIRECTORY ?
                        0 :
                        drop_in_update(directory, "50-nfltrctl.conf", text, error);
        if (r <= 0)
                return r;
        return units_control(layout, "daemon-reload", error) < 0 ? -EIO : 1;
}
