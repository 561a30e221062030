#include <sys/file.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "launcher/places.h"
#include "launcher/workspace.h"

#define MIRRORS "node/mirrors"

static int open_directory(const char *top, const char *path) {
        _cleanup_close_ int parent = open_parent(top, path, false);

        if (parent < 0)
                return parent;
        return errno_result(openat(parent, basename(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

/* Without mounts, an agent of another user reaches a mirror through the node's directories. Every start of
 * the node may close them again, and is followed by a probe. */
static void open_passage(const Sandbox *s) {
        static const char *const paths[] = { "node", MIRRORS };

        for (size_t i = 0; i < ELEMENTSOF(paths); i++) {
                _cleanup_close_ int fd = open_directory(s->daemon->layout.state, paths[i]);

                if (fd >= 0)
                        (void) fchmod(fd, 0711);
        }
}

static int find_mirror(Places *p, const Sandbox *s, const char *key, Error *error) {
        _cleanup_free_ char *path = xasprintf(MIRRORS "/%s", key);

        p->mirror = xasprintf("%s/%s", s->daemon->layout.state, path);
        p->mirror_fd = open_directory(s->daemon->layout.state, path);
        if (p->mirror_fd < 0)
                return error_set_errno(error, p->mirror_fd, "Cannot open the mirror %s: %m", p->mirror);
        return 0;
}

char *cache_directory(const Daemon *daemon, const char *key) {
        return xasprintf("%s/caches/%s", daemon->state_directory, key);
}

static int make_cache(Places *p, const Sandbox *s, const char *key, Error *error) {
        _cleanup_free_ char *directory = cache_directory(s->daemon, key);
        _cleanup_close_ int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        /* Waits for a removal that is under way. */
        if (lock >= 0)
                (void) flock(lock, LOCK_SH);

        p->cache = xasprintf("%s/cache", directory);
        int r = workspace_create(directory, error);
        return r < 0 ? r : workspace_make_owned(p->cache, &s->account, error);
}

static int find_checkout(Places *p, const Sandbox *s, Error *error) {
        if (!s->config->workspace)
                return error_set(
                        error, ERROR_LAUNCH_FAILED,
                        "This node has no checkout to share. Name one with --workspace (Workspace=).");

        p->checkout = realpath(s->config->workspace, NULL);
        if (!p->checkout)
                return error_set_errno(error, errno,
                                       "Cannot find the checkout %s: %m. Name another with --workspace "
                                       "(Workspace=).",
                                       s->config->workspace);

        STRV_FOREACH(secret, s->view.secrets)
                if (path_below(*secret, p->checkout))
                        return error_set(error, ERROR_LAUNCH_FAILED,
                                         "Agents cannot work in %s, since %s is nfltr's own. Name another "
                                         "checkout with --workspace (Workspace=).",
                                         p->checkout, *secret);
        return 0;
}

static int find_workspace(const Places *p, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/" WORKSPACE_WORK, p->directory);

        if (access(path, F_OK) < 0)
                return error_set_errno(error, errno,
                                       "The agent's workspace is not there yet, or no longer: %m");
        return 0;
}

int places_prepare(Places *p, const Sandbox *s, const Request *request, Error *error) {
        if (!s->isolated && s->account.foreign)
                open_passage(s);

        p->is_for_inspection = request_is_inspection(request);

        int r = p->is_for_inspection ? find_workspace(p, error) :
                                       workspace_populate(p->directory, &s->account, error);
        if (r >= 0 && request->mirror[0])
                r = find_mirror(p, s, request->mirror, error);
        if (r >= 0 && request->cache[0])
                r = make_cache(p, s, request->cache, error);
        if (r >= 0 && request->shared)
                r = find_checkout(p, s, error);
        return r;
}
