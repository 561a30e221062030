/* Turns what an agent left in its workspace into a patch and a bundle. */

#include <sys/mman.h>
#include <sys/resource.h>

#include "agent/clone.h"
#include "agent/edits.h"
#include "agent/snapshot.h"
#include "agent/state.h"
#include "base/fs.h"
#include "base/proto.h"

/* "TURN TREE HEAD" of a shared checkout, and the objects that must not go into the operator's repository. */
#define STATE_START "start"
#define STATE_OBJECTS "objects"

typedef struct Collection {
        const Worker__Job *job;
        Edits *edits;
        /* What the operator copied in: by path, and by content. */
        char **private_paths, **private_ids;
        /* The first submodule with edits of its own. */
        char *edited_submodule;
} Collection;

/* Git is cut off at the limit, rather than left to fill the memory. */
static int produce(const Git *git, const char *const *arguments, int fd, const char *what, Error *error) {
        struct rlimit limit = {};

        (void) getrlimit(RLIMIT_FSIZE, &limit);
        (void) setrlimit(RLIMIT_FSIZE, &(struct rlimit) { EDITS_SIZE_MAX + 1, limit.rlim_max });
        int r = git_run_to(git, arguments, fd, error);
        (void) setrlimit(RLIMIT_FSIZE, &limit);

        if (lseek(fd, 0, SEEK_END) > (off_t) EDITS_SIZE_MAX)
                return error_set(
                        error, ERROR_ARTIFACTS_FAILED,
                        "The %s is larger than %zu MiB. Have the agent delete or ignore the large files.",
                        what, EDITS_SIZE_MAX / MIB);
        return r;
}

/* Returns 1 if there was a difference. @prefix is empty, or ends in a slash. */
static int append_patch(Collection *c, Snapshot *s, const char *base, const char *prefix, Error *error) {
        _cleanup_free_ char *old = xasprintf("--src-prefix=a/%s", prefix),
                            *new = xasprintf("--dst-prefix=b/%s", prefix);
        off_t before = lseek(c->edits->patch_fd, 0, SEEK_END);

        /* The lines that state a rename would lack the prefix. */
        int r = produce(&s->git,
                        GIT_ARGUMENTS("diff-tree", "--patch", "--binary",
                                      isempty(prefix) ? "--find-renames" : "--no-renames", old, new, base,
                                      s->tree, "--"),
                        c->edits->patch_fd, "patch", error);
        return r < 0 ? r : lseek(c->edits->patch_fd, 0, SEEK_END) > before;
}

/* Whether others can have a submodule's HEAD, so that pinning it loses nothing. */
static bool head_is_published(Snapshot *s) {
        _cleanup_free_ char *objects =
                xasprintf("GIT_OBJECT_DIRECTORY=%s/objects", strempty(getenv("NFLTR_MIRROR")));
        _cleanup_free_ char *directory = xasprintf("GIT_DIR=%s", s->scratch);

        return s->head && (GIT_FINDS((&(Git) { .environment = (char *[]) { objects, directory, NULL } }),
                                     "cat-file", "-t", s->head) ||
                           GIT_FINDS(&s->real, "for-each-ref", "--contains", s->head, "refs/remotes"));
}

static int hash_private_files(Collection *c, Snapshot *s, Error *error) {
        for (size_t i = 0; i < c->job->checkout->n_files; i++) {
                Bytes content = proto_bytes(c->job->checkout->files[i]->content);
                _cleanup_close_ int fd = memfd_create("private", MFD_CLOEXEC);
                Git git = s->git;
                char *id;

                if (content.size == 0)
                        continue;
                if (fd < 0 || write_all(fd, content) < 0 || lseek(fd, 0, SEEK_SET) < 0)
                        return error_set_errno(error, errno, "Failed to hash a copied file: %m");

                git.input_fd = fd;
                if (GIT(&git, &id, error, "hash-object", "--stdin") < 0)
                        return -EIO;
                strv_take(&c->private_ids, id);
        }
        return 0;
}

static int find_private_copies(const Collection *c, Snapshot *s, char ***paths, Error *error) {
        _cleanup_buffer_ Buffer entries = {};

        int r = c->private_ids ? GIT_LIST(&s->git, &entries, error, "ls-files", "--stage", "-z") : 0;
        RECORD_FOREACH(entry, &entries) {
                _cleanup_free_ char *id = entry_id(entry);

                if (strv_contains(c->private_ids, id))
                        strv_add(paths, entry_path(entry));
        }
        return r;
}

static int capture(Collection *c, Snapshot *s, const char *base, const char *prefix, Error *error);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the directories go. */
static int capture_submodule(Collection *c, Snapshot *parent, const char *base, const char *prefix,
                             const char *path, Error *error) {
        _cleanup_free_ char *directory = xasprintf("%s%s/", prefix, path),
                            *marker = xasprintf("%s.git", directory);
        _cleanup_free_ char *pinned = snapshot_pinned(parent, base, path);
        _cleanup_(snapshot_done) Snapshot s = {};

        if (access(marker, F_OK) < 0)
                return 0;

        int r = snapshot_open(&s, directory, NULL, error);
        if (r < 0)
                return r;
        if (head_is_published(&s))
                string_replace(&pinned, s.head);

        r = capture(c, &s, pinned ?: s.empty_tree, directory, error);
        if (r > 0 && !c->edited_submodule)
                c->edited_submodule = xstrdup(directory);
        return r < 0 ? r : snapshot_set_gitlink(parent, path, pinned, error);
}

/* Writes the tree of one repository and adds it to the patch. Returns 1 if it differs from @base. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int capture(Collection *c, Snapshot *s, const char *base, const char *prefix, Error *error) {
        _cleanup_strv_ char **submodules = NULL, **private_paths = NULL;

        STRV_FOREACH(path, c->private_paths)
                if (startswith(*path, prefix))
                        strv_add(&private_paths, *path + strlen(prefix));

        int r = snapshot_stage(s, base, c->job->checkout->shared ? NULL : &submodules, error);
        STRV_FOREACH(path, submodules)
                if (r >= 0)
                        r = capture_submodule(c, s, base, prefix, *path, error);
        if (r >= 0)
                r = find_private_copies(c, s, &private_paths, error);
        if (r >= 0)
                r = snapshot_write(s, base, private_paths, error);
        return r < 0 ? r : append_patch(c, s, base, prefix, error);
}

/* The agent's commits are kept if they build on the base, and none of them has a private file. */
static bool history_is_fit(Collection *c, Snapshot *s) {
        const char *base = c->job->checkout->commit;
        Error ignored;

        if (!s->head || (!isempty(base) &&
                         GIT(&s->git, NULL, &ignored, "merge-base", "--is-ancestor", base, s->head) < 0))
                return false;

        _cleanup_free_ char *range = xasprintf("%s%s%s", base, isempty(base) ? "" : "..", s->head);
        STRV_FOREACH(path, c->private_paths) {
                _cleanup_free_ char *found = NULL;

                if (GIT(&s->git, &found, &ignored, "rev-list", "-1", "--full-history", range, "--", *path) <
                            0 ||
                    !isempty(found))
                        return false;
        }
        STRV_FOREACH(id, c->private_ids)
                if (GIT_FINDS(&s->git, "log", "-1", "-m", "--format=%H", "--find-object", *id, range))
                        return false;
        return true;
}

static int make_commit(Collection *c, Snapshot *s, bool completed, char **ret, Error *error) {
        const char *parent = history_is_fit(c, s) ? s->head : c->job->checkout->commit;
        _cleanup_free_ char *message =
                xasprintf("%s of agent %s, turn %u", completed ? "Edits" : "Unfinished edits",
                          c->job->agent_id, c->job->turn);

        if (isempty(parent))
                return GIT(&s->git, ret, error, "commit-tree", "-m", message, s->tree);
        if (GIT(&s->git, NULL, error, "diff-tree", "--quiet", "-r", parent, s->tree, "--") < 0)
                return GIT(&s->git, ret, error, "commit-tree", "-m", message, "-p", parent, s->tree);

        *ret = xstrdup(parent);
        return 0;
}

static int make_bundle(Collection *c, Snapshot *s, const char *branch, const char *commit, Error *error) {
        const char *base = c->job->checkout->commit;
        _cleanup_free_ char *ref = xasprintf("refs/heads/%s", branch);
        _cleanup_free_ char *range = isempty(base) ? xstrdup(ref) : xasprintf("%s..%s", base, ref);

        int r = GIT(&s->git, NULL, error, "update-ref", ref, commit);
        if (r >= 0)
                r = produce(&s->git, GIT_ARGUMENTS("bundle", "create", "--quiet", "-", range),
                            c->edits->bundle_fd, "bundle", error);
        if (r >= 0)
                STRING_COPY(c->edits->commit, commit);
        return r;
}

static int collect_clone(Collection *c, bool completed, Error *error) {
        const char *base = c->job->checkout->commit;
        _cleanup_free_ char *branch = agent_branch(c->job->agent_id), *commit = NULL;
        _cleanup_(snapshot_done) Snapshot s = {};

        if (!clone_is_ready())
                return 0;

        int r = snapshot_open(&s, ".", NULL, error);
        if (r >= 0)
                r = hash_private_files(c, &s, error);
        if (r >= 0)
                r = capture(c, &s, isempty(base) ? s.empty_tree : base, "", error);
        if (r < 0)
                return r;

        STRING_COPY(c->edits->base, base);
        c->edits->has_patch = r > 0 || c->edited_submodule;
        if (r > 0) {
                r = make_commit(c, &s, completed && !c->edited_submodule, &commit, error);
                if (r >= 0)
                        r = make_bundle(c, &s, branch, commit, error);
        }

        if (r >= 0 && c->edited_submodule)
                return error_set(
                        error, ERROR_ARTIFACTS_FAILED,
                        "The agent edited the submodule %s, which a branch of this repository cannot "
                        "carry. The patch has every edit.",
                        c->edited_submodule);
        return r >= 0 && commit && completed ? clone_adopt(branch, commit, s.index, error) : r;
}

static int open_shared(Snapshot *s, Error *error) {
        _cleanup_free_ char *objects = state_path(STATE_OBJECTS);

        int r = make_directory(objects, 0700);
        return r < 0 ? error_set_errno(error, r, "Failed to create %s: %m", objects) :
                       snapshot_open(s, ".", objects, error);
}

int edits_mark_start(const Worker__Job *job, Error *error) {
        _cleanup_(snapshot_done) Snapshot s = {};

        state_forget(STATE_START);
        state_forget(STATE_OBJECTS);

        int r = open_shared(&s, error);
        if (r >= 0)
                r = snapshot_stage(&s, NULL, NULL, error);
        if (r >= 0)
                r = snapshot_write(&s, NULL, NULL, error);
        if (r < 0)
                return r;

        _cleanup_free_ char *start = xasprintf("%u %s %s", job->turn, s.tree, strempty(s.head));
        r = state_write(STATE_START, bytes_from_string(start));
        return r < 0 ? error_set_errno(error, r, "Failed to record the state of the checkout: %m") : 0;
}

static int collect_shared(Collection *c, bool completed, Error *error) {
        _cleanup_free_ char *text = state_read(STATE_START);
        _cleanup_strv_ char **start = strv_split(strempty(text), " ");
        _cleanup_(snapshot_done) Snapshot s = {};

        /* A turn that did not complete may never have begun. */
        if (strv_length(start) < 2 || strtoul(start[0], NULL, 10) != c->job->turn)
                return completed ?
                               error_set(error, ERROR_ARTIFACTS_FAILED,
                                         "The agent deleted ~/.nfltr, so its edits cannot be told apart.") :
                               0;

        int r = open_shared(&s, error);
        if (r >= 0)
                r = capture(c, &s, start[1], "", error);

        STRING_COPY(c->edits->base, strempty(start[2]));
        c->edits->has_patch = r > 0;
        return r;
}

int edits_collect(const Worker__Job *job, bool completed, Edits *edits, Error *error) {
        Collection c = { .job = job, .edits = edits, .private_paths = clone_private_paths(job->checkout) };

        int r = job->checkout->shared ? collect_shared(&c, completed, error) :
                                        collect_clone(&c, completed, error);
        strv_free(c.private_paths);
        strv_free(c.private_ids);
        free(c.edited_submodule);
        return r;
}
