/* Spawning from the caller's own repository, whose refs, index and files stay as they are. */

#include <sys/stat.h>

#include "nfltrctl/bundle.h"
#include "nfltrctl/local-work.h"
#include "nfltrctl/snapshot.h"

static char *path_from(const char *directory, const char *typed) {
        if (startswith(typed, "~/") && getenv("HOME"))
                return xasprintf("%s%s", getenv("HOME"), typed + 1);
        return typed[0] == '/' ? xstrdup(typed) : xasprintf("%s/%s", directory, typed);
}

/* "github.com/acme/app" is a remote, unless there is such a directory. */
static bool is_path(const char *directory, const char *repo) {
        _cleanup_free_ char *path = path_from(directory, repo);
        struct stat st;

        return strchr("/.~", repo[0]) || !strpbrk(repo, ".:") ||
               (stat(path, &st) >= 0 && S_ISDIR(st.st_mode));
}

int repository_find(const char *directory, const char *typed, char **ret, Error *error) {
        _cleanup_free_ char *path = path_from(directory, typed), *real = realpath(path, NULL);

        if (!real)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "There is no directory %s. Give a git checkout's path, or a URL.", typed);
        if (GIT(&((Git) { real }), ret, error, "rev-parse", "--show-toplevel") < 0)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s is not in a git checkout. Give one's path, or run git init and commit. (%s)",
                        real, error->message);
        return 0;
}

static char *resolve(const Git *git, const char *ref) {
        _cleanup_free_ char *expression = xasprintf("%s^{commit}", ref);
        char *commit = NULL;
        Error ignored;

        (void) GIT(git, &commit, &ignored, "rev-parse", "--verify", "--end-of-options", expression);
        return commit;
}

static int choose_commit(const Git *git, Json *workspace, char **ret, char **ret_note, Error *error) {
        const char *ref = json_get_string(workspace, "ref");
        _cleanup_free_ char *head = resolve(git, "HEAD"), *shallow = NULL, *edits = NULL;
        _cleanup_free_ char *commit = resolve(git, isempty(ref) ? "HEAD" : ref);
        bool includes_dirty = json_get_bool(workspace, "include_dirty");

        int r = GIT(git, &shallow, error, "rev-parse", "--is-shallow-repository");
        if (r < 0)
                return r;
        if (streq(shallow, "true"))
                return error_set(error, git->failure,
                                 "%s is a shallow clone, so its history cannot be sent. Run git fetch "
                                 "--unshallow, or give its origin's URL.",
                                 git->directory);
        if (!commit && isempty(ref))
                return error_set(error, git->failure, "%s has no commit yet. Make one with git commit.",
                                 git->directory);
        if (!commit)
                return error_set(error, git->failure, "%s has no branch, tag or commit '%s'.",
                                 git->directory, ref);

        /* Uncommitted edits belong to what is checked out. */
        if (streq(commit, strempty(head)))
                r = GIT(git, &edits, error, "status", "--porcelain", "--untracked-files=normal");
        else if (includes_dirty)
                return error_set(
                        error, git->failure,
                        "Uncommitted edits go with HEAD, not with '%s'. Leave out the ref, or the edits.",
                        ref);
        if (r < 0)
                return r;

        if (!isempty(edits) && includes_dirty)
                return snapshot_commit(git, commit, ret, error);
        if (!isempty(edits))
                *ret_note =
                        xasprintf("%s has uncommitted edits, which were not sent: the agent starts from the "
                                  "commit %.12s. --include-dirty (include_dirty over MCP) sends them.",
                                  git->directory, commit);
        *ret = TAKE_PTR(commit);
        return 0;
}

int local_work_send(Client *hub, Json *constraints, const char *directory, char **ret_note, Error *error) {
        Json *workspace = json_get(constraints, "workspace");
        const char *repo = json_get_string(workspace, "repo");
        _cleanup_free_ char *top = NULL, *commit = NULL, *root = NULL;
        int r;

        if (isempty(repo) || json_get(workspace, "local_id") || !is_path(directory, repo))
                return 0;
        if ((r = repository_find(directory, repo, &top, error)) < 0)
                return r;

        /* Without optional locks, git status leaves the index alone. */
        _cleanup_strv_ char **environment = strv_split("GIT_OPTIONAL_LOCKS=0 GIT_NO_REPLACE_OBJECTS=1", " ");
        Git git = { top, environment, ERROR_INVALID_ARGUMENT };

        if ((r = choose_commit(&git, workspace, &commit, ret_note, error)) < 0 ||
            (r = GIT(&git, &root, error, "rev-list", "--max-parents=0", "--first-parent", commit, "--")) <
                    0 ||
            (r = bundle_send(hub, &git, root, commit, error)) < 0)
                return r;

        _cleanup_free_ char *name = git_checkout_name(&git);
        workspace = json_set(constraints, "workspace", json_new_object());
        json_set_string(workspace, "repo", name);
        json_set_string(workspace, "commit", commit);
        json_set_string(workspace, "local_id", root);
        return 0;
}
