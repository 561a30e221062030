#include "launcher/view.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"

/* Those that the host lacks are left out. /var is mostly services' data, so only tools' parts are here. */
/* clang-format off */
static const char *const system_paths[] = {
        "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys",
        "/var/cache/fontconfig", "/var/lib/alternatives", "/var/lib/apt", "/var/lib/ca-certificates",
        "/var/lib/dpkg", "/var/lib/ghc", "/var/lib/rpm", "/var/lib/texmf",
};
/* clang-format on */

/* The sandbox's own directories, which nothing may cover. */
static const struct {
        const char *path;
        bool takes_entries;
} reserved[] = {
        { SANDBOX_WORKSPACE }, { SANDBOX_HOME },     { SANDBOX_CLAUDE }, { "/proc" },       { "/dev/pts" },
        { "/run", true },      { "/var/tmp", true }, { SANDBOX_MIRROR }, { SANDBOX_CACHE },
};

void view_add(View *view, ViewKind kind, const char *path, const char *link_target) {
        size_t i = 0;

        while (i < view->n_entries && strcmp(view->entries[i].path, path) < 0)
                i++;

        if (i == view->n_entries || !streq(view->entries[i].path, path)) {
                view->entries = must(reallocarray(view->entries, view->n_entries + 1, sizeof(ViewEntry)));
                memmove(view->entries + i + 1, view->entries + i,
                        (view->n_entries++ - i) * sizeof(ViewEntry));
                view->entries[i] = (ViewEntry) { .path = xstrdup(path) };
        }

        view->entries[i].kind = kind;
        string_replace(&view->entries[i].link_target, link_target);
}

bool view_shows(const View *view, const char *path) {
        for (size_t i = view->n_entries; i-- > 0;) {
                const ViewEntry *entry = view->entries + i;

                if (path_below(entry->path, path))
                        return entry->kind == VIEW_READ_ONLY || entry->kind == VIEW_READ_WRITE;
        }
        return false;
}

int view_check_path(const char *path, char **secrets, Error *error) {
        for (size_t i = 0; i < ELEMENTSOF(reserved); i++)
                if (path_below(path, reserved[i].path) ||
                    (!reserved[i].takes_entries && path_below(reserved[i].path, path)))
                        return error_set(error, ERROR_LAUNCH_FAILED,
                                         "Agents cannot be given %s, since they have their own %s. Name "
                                         "another path in ReadOnlyPaths= or ReadWritePaths=.",
                                         path, reserved[i].path);

        STRV_FOREACH(secret, secrets)
                if (path_below(*secret, path))
                        return error_set(error, ERROR_LAUNCH_FAILED,
                                         "Agents cannot be given %s, since %s is nfltr's own. Name another "
                                         "path in ReadOnlyPaths= or ReadWritePaths=.",
                                         path, *secret);
        return 0;
}

static void add_system(View *view) {
        for (size_t i = 0; i < ELEMENTSOF(system_paths); i++) {
                _cleanup_free_ char *real = realpath(system_paths[i], NULL);

                if (real && !view_shows(view, real))
                        view_add(view, VIEW_READ_ONLY, real, NULL);
                if (real && !streq(real, system_paths[i]))
                        view_add(view, VIEW_LINK, system_paths[i], real);
        }

        /* Some sites keep homes in /usr or /opt. */
        _cleanup_free_ char *home = realpath(strempty(getenv("HOME")), NULL);
        if (home && view_shows(view, home))
                view_add(view, VIEW_EMPTY, home, NULL);
}

static int add_configured(View *view, ViewKind kind, char **paths, Error *error) {
        const char *home = getenv("HOME");

        STRV_FOREACH(path, paths) {
                _cleanup_free_ char *real = realpath(*path, NULL);

                /* `nfltrctl setup` lists versions of toolchains, which their owner may since have removed.
                 */
                if (!real && errno == ENOENT && kind == VIEW_READ_ONLY && !isempty(home) &&
                    path_below(home, *path)) {
                        log_warning("Agents do without %s, which is gone.", *path);
                        continue;
                }
                if (!real)
                        return error_set_errno(error, errno,
                                               "Cannot give agents %s: %m. Create it, or remove it from %s= "
                                               "in node.conf.",
                                               *path,
                                               kind == VIEW_READ_ONLY ? "ReadOnlyPaths" : "ReadWritePaths");

                int r = view_check_path(real, view->secrets, error);
                if (r < 0)
                        return r;

                view_add(view, kind, real, NULL);
                if (!streq(real, *path))
                        view_add(view, VIEW_LINK, *path, real);
        }
        return 0;
}

static void add_secrets(char ***secrets, const Layout *layout) {
        const char *paths[] = { layout->config, layout->state, layout->runtime };

        for (size_t i = 0; i < ELEMENTSOF(paths); i++)
                strv_take(secrets, realpath(paths[i], NULL) ?: xstrdup(paths[i]));
}

int view_init(View *view, const NodeConfig *config, const Layout *layout, Error *error) {
        _cleanup_(layout_done) Layout system = {};

        *view = (View) {};

        /* The machine may have a system installation beside this one. */
        (void) layout_init(&system, SCOPE_SYSTEM, NULL, error);
        add_secrets(&view->secrets, &system);
        add_secrets(&view->secrets, layout);

        add_system(view);

        int r = add_configured(view, VIEW_READ_WRITE, config->read_write_paths, error);
        if (r >= 0)
                r = add_configured(view, VIEW_READ_ONLY, config->read_only_paths, error);
        if (r < 0)
                return r;

        STRV_FOREACH(secret, view->secrets)
                if (view_shows(view, *secret))
                        view_add(view, VIEW_HIDDEN, *secret, NULL);
        return 0;
}

void view_done(View *view) {
        for (size_t i = 0; i < view->n_entries; i++) {
                free(view->entries[i].path);
                free(view->entries[i].link_target);
        }
        free(view->entries);
        strv_free(view->secrets);
        *view = (View) {};
}
