#include "base/layout.h"
#include "base/alloc.h"

static char *xdg_directory(const char *variable, const char *parent, const char *fallback) {
        const char *value = strempty(getenv(variable));

        return value[0] == '/' ? xasprintf("%s/nfltr", value) : xasprintf("%s/%s/nfltr", parent, fallback);
}

static int layout_init_user(Layout *layout, Error *error) {
        _cleanup_free_ char *uid = xasprintf("%u", getuid());
        const char *home = getenv("HOME");

        if (isempty(home))
                return error_set(error, ERROR_INVALID_ARGUMENT, "HOME is not set. Set it, or use --system.");

        layout->config = xdg_directory("XDG_CONFIG_HOME", home, ".config");
        layout->state = xdg_directory("XDG_STATE_HOME", home, ".local/state");
        layout->runtime = xdg_directory("XDG_RUNTIME_DIR", "/run/user", uid);
        return 0;
}

int layout_init(Layout *layout, Scope scope, const char *directory, Error *error) {
        *layout = (Layout) { .scope = scope };

        if (scope == SCOPE_USER)
                return layout_init_user(layout, error);

        if (scope == SCOPE_SYSTEM) {
                layout->config = xstrdup("/etc/nfltr");
                layout->state = xstrdup("/var/lib/nfltr");
                layout->runtime = xstrdup("/run/nfltr");
                return 0;
        }

        _cleanup_free_ char *root = realpath(directory, NULL);
        if (!root)
                return negative(error_set_full(
                        error, ERROR_DAEMON_UNREACHABLE, errno,
                        "Cannot use the directory %s: %m. `nfltrctl up --dir` creates it.", directory));

        layout->config = xasprintf("%s/config", root);
        layout->state = xasprintf("%s/state", root);
        layout->runtime = xasprintf("%s/run", root);
        return 0;
}

void layout_done(Layout *layout) {
        free(layout->config);
        free(layout->state);
        free(layout->runtime);
        *layout = (Layout) {};
}

char *layout_config_path(const Layout *layout, const char *daemon) {
        return xasprintf("%s/%s.conf", layout->config, daemon);
}

char *layout_state_path(const Layout *layout, const char *daemon) {
        return xasprintf("%s/%s", layout->state, daemon);
}

char *layout_socket_path(const Layout *layout, const char *daemon) {
        return xasprintf("%s/%s.sock", layout->runtime, daemon);
}
