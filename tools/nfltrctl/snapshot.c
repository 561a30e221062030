#include <sys/stat.h>

#include "base/fs.h"
#include "nfltrctl/snapshot.h"

#define INDEX_SIZE_MAX (1024 * MIB)

/* With its time, by which git knows which of the entries it must not trust. */
static int copy_index(const char *from, const char *to) {
        _cleanup_buffer_ Buffer index = {};
        struct stat st;
        int r;

        if (stat(from, &st) < 0)
                return errno == ENOENT ? 0 : -errno;
        if ((r = read_file(from, INDEX_SIZE_MAX, &index)) < 0 ||
            (r = write_file(to, buffer_bytes(&index), 0600)) < 0)
                return r;
        return errno_result(utimensat(AT_FDCWD, to, (struct timespec[]) { st.st_atim, st.st_mtim }, 0));
}

static int commit_with_index(const Git *git, const char *copy, const char *head, char **ret, Error *error) {
        _cleanup_free_ char *index = NULL, *date = NULL, *tree = NULL;
        _cleanup_strv_ char **environment = NULL;
        int r;

        if ((r = GIT(git, &index, error, "rev-parse", "--path-format=absolute", "--git-path", "index")) <
                    0 ||
            (r = GIT(git, &date, error, "rev-list", "--no-walk", "--no-commit-header", "--format=%ct", head,
                     "--")) < 0)
                return r;
        if ((r = copy_index(index, copy)) < 0)
                return error_set_errno(error, r, "Cannot copy %s to %s: %m.", index, copy);

        strv_take(&environment, xasprintf("GIT_INDEX_FILE=%s", copy));
        for (const char *const *role = (const char *[]) { "AUTHOR", "COMMITTER", NULL }; *role; role++) {
                strv_take(&environment, xasprintf("GIT_%s_NAME=nfltr", *role));
                strv_take(&environment, xasprintf("GIT_%s_EMAIL=nfltr@localhost", *role));
                strv_take(&environment, xasprintf("GIT_%s_DATE=@%s +0000", *role, date));
        }

        Git apart = { git->directory, environment, git->failure };
        if ((r = GIT(&apart, NULL, error, "-c", "core.splitIndex=false", "add", "--all")) < 0 ||
            (r = GIT(&apart, &tree, error, "-c", "core.splitIndex=false", "write-tree")) < 0)
                return r;
        return GIT(&apart, ret, error, "commit-tree", "--no-gpg-sign", "-p", head, "-m", "Uncommitted edits",
                   tree);
}

int snapshot_commit(const Git *git, const char *head, char **ret, Error *error) {
        _cleanup_free_ char *scratch = xasprintf("%s/nfltr-XXXXXX", getenv("TMPDIR") ?: "/tmp");

        if (!mkdtemp(scratch))
                return error_set_errno(error, errno, "Cannot create %s: %m. Set TMPDIR.", scratch);

        _cleanup_free_ char *copy = xasprintf("%s/index", scratch);
        int r = commit_with_index(git, copy, head, ret, error);
        (void) remove_tree(scratch);
        return r;
}
