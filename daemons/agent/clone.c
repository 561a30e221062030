/* The agent's own clone. It borrows every object from the node's mirror, so making it copies none. */

#include <stdio.h>
#include <sys/stat.h>

#include "agent/clone.h"
#include "agent/plumbing.h"
#include "agent/state.h"
#include "base/fs.h"
#include "base/proto.h"
#include "base/repository.h"

/* It marks the unfinished rather than the finished, so that losing the state never wipes an agent's work. */
#define STATE_CLONING "cloning"
#define STATE_COPIED "copied"
#define SUBMODULE_DEPTH_MAX 16
#define INDEX_SIZE_MAX (512 * MIB)

static int fail(Error *error, int r, const char *what, const char *path) {
        return negative(error_set_full(error, ERROR_WORKSPACE_FAILED, r, "Failed to %s %s: %m", what, path));
}

static int put(const char *directory, const char *name, int flags, const char *text, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/.git/%s", directory, name);

        int r = write_in_place(path, bytes_from_string(text), O_CREAT | flags, 0644);
        return r < 0 ? fail(error, r, "write", path) : 0;
}

static int borrow_objects(const char *directory, Error *error) {
        /* A submodule borrows through the clone, so that only one list has to be kept up to date. */
        _cleanup_free_ char *top = get_current_dir_name();
        _cleanup_free_ char *list = streq(directory, ".") ? mirror_object_directories('\n') :
                                                            xasprintf("%s/.git/objects\n", strempty(top));

        return put(directory, "objects/info/alternates", O_TRUNC, list, error);
}

static bool asks_for_lfs(const char *directory, const char *entry) {
        const char *path = entry_path(entry);
        _cleanup_buffer_ Buffer text = {};

        if (!startswith(entry, "100") || !streq(basename(path), ".gitattributes"))
                return false;

        _cleanup_free_ char *file = xasprintf("%s/%s", directory, path);
        (void) read_file(file, MIB, &text);
        return attributes_use_lfs(buffer_string(&text));
}

static int create_repository(const Git *git, const char *branch, const char *commit, Error *error) {
        _cleanup_free_ char *settings = xasprintf("[user]\n\tname = %s\n\temail = %s\n[gc]\n\tauto = 0\n",
                                                  getenv("GIT_AUTHOR_NAME"), getenv("GIT_AUTHOR_EMAIL"));

        int r = GIT(git, NULL, error, "init", "--quiet", "--template=", "--initial-branch", branch,
                    "--object-format", strlen(commit) == COMMIT_SIZE - 1 ? "sha256" : "sha1");
        if (r >= 0)
                r = put(git->directory, "config", O_APPEND, settings, error);
        return r < 0 ? r : borrow_objects(git->directory, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): submodules nest, and the depth is bounded. */
static int check_out(const char *directory, const char *branch, const char *commit, int depth,
                     Error *error) {
        Git git = { .directory = directory, .failure = ERROR_WORKSPACE_FAILED };
        _cleanup_buffer_ Buffer entries = {};
        bool has_submodules = false;

        if (depth > SUBMODULE_DEPTH_MAX)
                return error_set(error, ERROR_WORKSPACE_FAILED, "The submodules nest too deeply at %s.",
                                 directory);

        int r = create_repository(&git, branch, commit, error);
        if (r < 0 || isempty(commit))
                return r;

        r = GIT(&git, NULL, error, "-c", "checkout.workers=0", "reset", "--quiet", "--hard", commit, "--");
        if (r >= 0)
                r = GIT_LIST(&git, &entries, error, "ls-files", "--stage", "-z");
        if (r < 0)
                return r;

        RECORD_FOREACH(entry, &entries) {
                if (asks_for_lfs(directory, entry))
                        return error_set(
                                error, ERROR_WORKSPACE_FAILED,
                                "The repository uses Git LFS (filter=lfs in %s/%s), which nfltr does not "
                                "fetch. Use isolation: shared in a checkout that has the files.",
                                directory, entry_path(entry));
                if (!startswith(entry, GITLINK_MODE))
                        continue;

                /* The node fetches no commit that .gitmodules gives no source for. Git leaves those empty
                 * too. */
                _cleanup_free_ char *id = entry_id(entry),
                                    *path = xasprintf("%s/%s", directory, entry_path(entry));
                if (!GIT_FINDS(&git, "cat-file", "-t", id)) {
                        dprintf(STDERR_FILENO, "[nfltr: the node lacks the submodule %s, so it is empty]\n",
                                path);
                        continue;
                }

                r = check_out(path, branch, id, depth + 1, error);
                if (r < 0)
                        return r;
                has_submodules = true;
        }

        /* This only lets `git submodule` know that they are there. */
        if (has_submodules)
                (void) GIT_FINDS(&git, "submodule", "init");
        return 0;
}

/* The repository chose what is in the way, so no link is followed. */
static int copy_file(const Worker__File *file) {
        _cleanup_strv_ char **names = strv_split(file->path, "/");
        size_t n = strv_length(names);

        if (n == 0 || strv_contains(names, "..") || strv_contains(names, ".git") || strchr(file->path, '\n'))
                return -EINVAL;

        _cleanup_close_ int parent = open_parent(".", file->path, true);
        if (parent < 0)
                return parent;

        (void) unlinkat(parent, names[n - 1], 0);
        _cleanup_close_ int fd =
                errno_result(openat(parent, names[n - 1], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                    file->executable ? 0700 : 0600));
        return fd < 0 ? fd : write_all(fd, proto_bytes(file->content));
}

/* They are also hidden from the agent's git, so that its commits seldom have to be rewritten. */
static int copy_files(const Worker__Checkout *checkout, Error *error) {
        _cleanup_buffer_ Buffer paths = {}, patterns = {};

        for (size_t i = 0; i < checkout->n_files; i++) {
                const char *path = checkout->files[i]->path;

                int r = copy_file(checkout->files[i]);
                if (r == -ENOTDIR)
                        return error_set(
                                error, ERROR_WORKSPACE_FAILED,
                                "CopyFiles= cannot write %s: the repository has a symbolic link or a "
                                "file in place of its directory.",
                                path);
                if (r < 0)
                        return fail(error, r, "copy in", path);

                (void) GIT_FINDS(&(Git) {}, "update-index", "--skip-worktree", "--", path);
                buffer_printf(&paths, "%s\n", path);
                buffer_printf(&patterns, "/");
                for (const char *c = path; *c; c++)
                        buffer_printf(&patterns, "%s%c", strchr("*?[\\ ", *c) ? "\\" : "", *c);
                buffer_printf(&patterns, "\n");
        }

        int r = state_write(STATE_COPIED, buffer_bytes(&paths));
        if (r >= 0)
                r = make_directory(".git/info", 0755);
        return r < 0 ? fail(error, r, "record", "the copied files") :
                       put(".", "info/exclude", O_TRUNC, buffer_string(&patterns), error);
}

char **clone_private_paths(const Worker__Checkout *checkout) {
        /* The operator's list may have changed since they were copied. */
        _cleanup_free_ char *copied = state_read(STATE_COPIED);
        char **paths = strv_split(strempty(copied), "\n");

        for (size_t i = 0; i < checkout->n_files; i++)
                if (!strv_contains(paths, checkout->files[i]->path))
                        strv_add(&paths, checkout->files[i]->path);
        return paths;
}

bool clone_is_ready(void) {
        _cleanup_strv_ char **names = NULL;

        return !state_has(STATE_CLONING) && list_directory(".", &names) >= 0 && names[0];
}

static int clone_afresh(const Worker__Job *job, Error *error) {
        _cleanup_free_ char *branch = agent_branch(job->agent_id);
        _cleanup_strv_ char **leftovers = NULL;

        (void) list_directory(".", &leftovers);
        state_forget(STATE_SET_UP);
        int r = state_write(STATE_CLONING, bytes_from_string(""));
        STRV_FOREACH(name, leftovers)
                if (r >= 0)
                        r = remove_tree(*name);
        if (r < 0)
                return fail(error, r, "clear", "the workspace");

        r = check_out(".", branch, job->checkout->commit, 0, error);
        if (r >= 0)
                r = copy_files(job->checkout, error);
        if (r >= 0)
                state_forget(STATE_CLONING);
        return r;
}

/* No process of the agent is alive, so every lock is a stale one. */
static void break_locks(const char *branch) {
        _cleanup_free_ char *lock = xasprintf(".git/refs/heads/%s.lock", branch);

        (void) unlink(lock);
        (void) unlink(".git/HEAD.lock");
        (void) unlink(".git/index.lock");
}

int clone_prepare(const Worker__Job *job, Error *error) {
        _cleanup_free_ char *branch = agent_branch(job->agent_id);

        if (!clone_is_ready())
                return clone_afresh(job, error);

        /* If the agent has broken its repository, it still gets the turn in which to mend it. */
        break_locks(branch);
        (void) borrow_objects(".", &(Error) {});
        return 0;
}

int index_copy(const char *from, const char *to) {
        _cleanup_buffer_ Buffer content = {};
        struct stat st;

        if (stat(from, &st) < 0)
                return -errno;

        int r = S_ISREG(st.st_mode) ? read_file(from, INDEX_SIZE_MAX, &content) : -EINVAL;
        if (r >= 0)
                r = write_file(to, buffer_bytes(&content), 0644);
        return r < 0 ? r :
                       errno_result(
                               utimensat(AT_FDCWD, to, (struct timespec[]) { st.st_atim, st.st_mtim }, 0));
}

int clone_adopt(const char *branch, const char *commit, const char *index, Error *error) {
        static const char *const unfinished[] = {
                ".git/MERGE_HEAD",  ".git/MERGE_MSG",    ".git/CHERRY_PICK_HEAD", ".git/REVERT_HEAD",
                ".git/REBASE_HEAD", ".git/rebase-merge", ".git/rebase-apply",     ".git/sequencer",
        };
        Git git = { .environment = (char *[]) { "GIT_DIR=.git", NULL }, .failure = ERROR_ARTIFACTS_FAILED };
        _cleanup_free_ char *ref = xasprintf("refs/heads/%s", branch);

        break_locks(branch);
        int r = GIT(&git, NULL, error, "update-ref", "-m", "nfltr: end of the turn", ref, commit);
        if (r >= 0)
                r = GIT(&git, NULL, error, "symbolic-ref", "HEAD", ref);
        if (r < 0)
                return r;

        for (size_t i = 0; i < ELEMENTSOF(unfinished); i++)
                (void) remove_tree(unfinished[i]);
        r = index_copy(index, ".git/index");
        return r < 0 ? fail(error, r, "replace", ".git/index") : 0;
}
