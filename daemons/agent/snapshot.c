#include "agent/snapshot.h"
#include "agent/clone.h"
#include "base/fs.h"

#define NESTING_MAX 16

void snapshot_done(Snapshot *s) {
        if (s->scratch)
                (void) remove_tree(s->scratch);
        strv_free(s->git.environment);
        strv_free(s->real.environment);
        free(s->scratch);
        free(s->index);
        free(s->head);
        free(s->empty_tree);
        free(s->tree);
}

static int open_index(Snapshot *s, const char *original, Error *error) {
        /* The original only saves hashing every file. It may be missing, damaged or split. Writing it anew
         * settles the files that are as young as it is, which `git add` would otherwise store all over
         * again. */
        if (index_copy(original, s->index) >= 0 &&
            GIT(&s->git, NULL, error, "update-index", "--no-fsmonitor", "--no-untracked-cache",
                "--force-write-index") >= 0)
                return 0;

        (void) unlink(s->index);
        return GIT(&s->git, NULL, error, "read-tree", s->head ?: "--empty");
}

int snapshot_open(Snapshot *s, const char *directory, const char *objects, Error *error) {
        enum {
                FORMAT,
                OBJECTS,
                INDEX,
                EXCLUDE,
                N_FACTS
        };
        _cleanup_free_ char *output = NULL, *mirror = mirror_object_directories(':');

        s->git = s->real = (Git) { .directory = directory, .failure = ERROR_ARTIFACTS_FAILED };
        /* Named outright, it is neither searched for further up nor refused for its owner. */
        strv_add(&s->real.environment, "GIT_DIR=.git");
        strv_take(&s->real.environment, xasprintf("GIT_ALTERNATE_OBJECT_DIRECTORIES=%s", mirror));

        int r = GIT(&s->real, &output, error, "rev-parse", "--show-object-format", "--path-format=absolute",
                    "--git-path", "objects", "--git-path", "index", "--git-path", "info/exclude");
        if (r < 0)
                return r;

        _cleanup_strv_ char **facts = strv_split(output, "\n");
        if (strv_length(facts) != N_FACTS)
                return error_set(error, ERROR_ARTIFACTS_FAILED,
                                 "git cannot describe %s. It must be 2.31 or later.", directory);
        (void) GIT(&s->real, &s->head, error, "rev-parse", "--quiet", "--verify", "HEAD^{commit}");

        _cleanup_free_ char *scratch = xasprintf("%s/nfltr-git-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        if (!mkdtemp(scratch))
                return error_set_errno(error, errno, "Failed to create %s: %m", scratch);
        s->scratch = TAKE_PTR(scratch);
        s->index = xasprintf("%s/index", s->scratch);

        r = GIT(&s->git, NULL, error, "init", "--quiet", "--bare", "--template=", "--object-format",
                facts[FORMAT], s->scratch);
        if (r < 0)
                return r;

        strv_take(&s->git.environment, xasprintf("GIT_DIR=%s", s->scratch));
        strv_add(&s->git.environment, "GIT_WORK_TREE=.");
        strv_add(&s->git.environment, "GIT_LITERAL_PATHSPECS=1");
        strv_take(&s->git.environment, xasprintf("GIT_OBJECT_DIRECTORY=%s", objects ?: facts[OBJECTS]));
        strv_take(&s->git.environment,
                  xasprintf("GIT_ALTERNATE_OBJECT_DIRECTORIES=%s%s", mirror, facts[OBJECTS]));

        r = GIT(&s->git, NULL, error, "config", "core.excludesFile", facts[EXCLUDE]);
        if (r >= 0)
                r = GIT(&s->git, &s->empty_tree, error, "mktree");
        return r < 0 ? r : open_index(s, facts[INDEX], error);
}

int snapshot_set_gitlink(Snapshot *s, const char *path, const char *commit, Error *error) {
        if (!commit)
                return GIT(&s->git, NULL, error, "update-index", "--force-remove", "--", path);
        return GIT(&s->git, NULL, error, "update-index", "--add", "--replace", "--cacheinfo", GITLINK_MODE,
                   commit, path);
}

char *snapshot_pinned(Snapshot *s, const char *base, const char *path) {
        _cleanup_free_ char *entry = NULL;

        (void) GIT(&s->git, &entry, &(Error) {}, "ls-tree", base, "--", path);
        return git_gitlink_commit(strempty(entry));
}

/* Git looks into a repository if the index has anything below it. The next `git add` drops this entry. */
static int open_up(Snapshot *s, const char *path, Error *error) {
        _cleanup_free_ char *placeholder = xasprintf("%s/.nfltr-placeholder", path);

        return snapshot_set_gitlink(s, placeholder, s->empty_tree, error);
}

static bool is_submodule(Snapshot *s, const char *base, const char *path) {
        _cleanup_free_ char *pinned = snapshot_pinned(s, base, path);

        return pinned || GIT_FINDS(&s->git, "config", "--file=.gitmodules", "--fixed-value", "--get-regexp",
                                   "\\.path$", path);
}

static int sort_gitlinks(Snapshot *s, const char *base, char ***submodules, Error *error) {
        _cleanup_buffer_ Buffer entries = {};

        int r = GIT_LIST(&s->git, &entries, error, "ls-files", "--stage", "-z");
        RECORD_FOREACH(entry, &entries) {
                const char *path = entry_path(entry);

                if (r < 0 || !startswith(entry, GITLINK_MODE) ||
                    (submodules && strv_contains(*submodules, path)))
                        continue;
                if (submodules && is_submodule(s, base, path))
                        strv_add(submodules, path);
                else
                        r = open_up(s, path, error);
        }
        return r;
}

/* Returns 1 if it found any. */
static int open_up_untracked(Snapshot *s, Error *error) {
        _cleanup_buffer_ Buffer untracked = {};

        int r = GIT_LIST(&s->git, &untracked, error, "ls-files", "--others", "--exclude-standard", "-z");
        RECORD_FOREACH(name, &untracked) {
                if (r < 0 || isempty(name) || name[strlen(name) - 1] != '/')
                        continue;

                _cleanup_free_ char *path = xstrndup(name, strlen(name) - 1);
                r = open_up(s, path, error) ?: 1;
        }
        return r;
}

int snapshot_stage(Snapshot *s, const char *base, char ***ret_submodules, Error *error) {
        _cleanup_strv_ char **arguments = strv_split("--no-literal-pathspecs add --all --sparse -- .", " ");

        int r = sort_gitlinks(s, base, ret_submodules, error) ?: 1;
        for (int i = 0; i < NESTING_MAX && r > 0; i++)
                r = open_up_untracked(s, error);
        if (r < 0)
                return r;

        /* Git would run `git status` in a submodule, under the configuration that the agent left there. */
        STRV_FOREACH(path, ret_submodules ? *ret_submodules : NULL) {
                _cleanup_free_ char *marker = xasprintf("%s/%s/.git", s->git.directory, *path);

                if (access(marker, F_OK) >= 0)
                        strv_take(&arguments, xasprintf(":(exclude,literal)%s", *path));
        }
        return git_run(&s->git, (const char *const *) arguments, NULL, error);
}

int snapshot_write(Snapshot *s, const char *base, char *const *private_paths, Error *error) {
        STRV_FOREACH(path, private_paths) {
                int r = GIT(&s->git, NULL, error, "reset", "--quiet", "--no-refresh", base, "--", *path);
                if (r < 0)
                        return r;
        }
        return GIT(&s->git, &s->tree, error, "write-tree");
}
