#include "git/submodules.h"
#include "base/repository.h"

#define DEPTH_MAX 8
#define SUBMODULES_MAX 1000

typedef struct Walk {
        Mirror *mirror;
        char *const *allowed;
        unsigned n_seen;
} Walk;

char *submodule_url(const char *parent, const char *url) {
        if (!startswith(url, "./") && !startswith(url, "../"))
                return xasprintf("%s%s", url[0] == '/' ? "file://" : "", url);
        if (!parent)
                return NULL;

        /* What ".." cannot remove: "scheme://host" or "host:". */
        const char *scheme_end = strstr(parent, "://");
        size_t n_fixed =
                scheme_end ? (size_t) (strchrnul(scheme_end + 3, '/') - parent) : strcspn(parent, ":") + 1;
        size_t n = strlen(parent);

        for (;; url = strchr(url, '/') + 1) {
                while (n > n_fixed && parent[n - 1] == '/')
                        n--;
                if (startswith(url, "./"))
                        continue;
                if (!startswith(url, "../"))
                        return xasprintf("%.*s%s%s", (int) n, parent,
                                         n > n_fixed || parent[n] == '/' ? "/" : "", url);
                if (n <= n_fixed)
                        return NULL;
                while (n > n_fixed && parent[n - 1] != '/')
                        n--;
        }
}

const char *submodule_address(char *const *settings, const char *setting, const char **ret_path) {
        const char *suffix = startswith(setting, "submodule.") ? strstr(setting, ".path=") : NULL;
        if (!suffix)
                return NULL;

        _cleanup_free_ char *key = xasprintf("%.*s.url", (int) (suffix - setting), setting);
        *ret_path = suffix + strlen(".path=");
        return strv_lookup(settings, key);
}

static int walk(Walk *w, const char *url, const char *commit, unsigned depth, Error *error);

static int fetch_one(Walk *w, const char *parent, const char *path, const char *written, const char *commit,
                     unsigned depth, Error *error) {
        _cleanup_free_ char *absolute = submodule_url(parent, written);
        _cleanup_free_ char *name = absolute ? repository_name(absolute) : NULL;

        if (!absolute)
                return error_set(error, ERROR_WORKSPACE_FAILED,
                                 "The submodule %s has the relative address %s, and no origin to start it "
                                 "from. Give it a full URL in .gitmodules, or spawn from the origin's URL.",
                                 path, written);
        if (!name || !repository_matches(w->allowed, name))
                return error_set(error, ERROR_REPOSITORY_NOT_ALLOWED,
                                 "The submodule %s comes from %s, which this node does not allow. Add it "
                                 "with --allow-repo.",
                                 path, name ?: written);
        if (depth > DEPTH_MAX || ++w->n_seen > SUBMODULES_MAX)
                return error_set(error, ERROR_WORKSPACE_FAILED,
                                 "A repository may have %d submodules, nested %d deep.", SUBMODULES_MAX,
                                 DEPTH_MAX);

        /* Some servers give out a commit only by way of a branch or tag. */
        _cleanup_free_ char *url = repository_url(absolute);
        int r = mirror_fetch_commit(w->mirror, url, commit, error);
        if (r < 0)
                r = mirror_fetch(w->mirror, url,
                                 "+refs/heads/*:refs/module/heads/* +refs/tags/*:refs/module/tags/*", error);
        if (r < 0)
                return r;
        if (!git_has_commit(&w->mirror->git, commit))
                return error_set(error, ERROR_WORKSPACE_FAILED,
                                 "The submodule %s is at %s, which %s does not have. Push it there.", path,
                                 commit, name);
        return walk(w, url, commit, depth, error);
}

static int walk(Walk *w, const char *url, const char *commit, unsigned depth, Error *error) {
        _cleanup_free_ char *file = xasprintf("%s:.gitmodules", commit), *text = NULL;
        const Git *git = &w->mirror->git;

        if (GIT(git, NULL, error, "cat-file", "-e", file) < 0)
                return 0;
        if (GIT(git, &text, error, "config", "--no-includes", "--blob", file, "--list") < 0)
                return explain(error, "Correct the file.", "Cannot read %s", file);

        _cleanup_strv_ char **settings = strv_split(text, "\n");
        STRV_FOREACH(setting, settings) {
                const char *path, *written = submodule_address(settings, *setting, &path);
                _cleanup_free_ char *entry = NULL;

                /* .gitmodules often outlives a submodule. */
                if (!written ||
                    GIT(git, &entry, error, "--literal-pathspecs", "ls-tree", commit, "--", path) < 0)
                        continue;

                _cleanup_free_ char *wanted = git_gitlink_commit(entry);
                int r = wanted ? fetch_one(w, url, path, written, wanted, depth + 1, error) : 0;
                if (r < 0)
                        return r;
        }
        return 0;
}

int submodules_fetch(Mirror *m, const char *url, const char *commit, char *const *allowed, Error *error) {
        return walk(&(Walk) { .mirror = m, .allowed = allowed }, url, commit, 0, error);
}
