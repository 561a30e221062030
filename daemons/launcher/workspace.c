#include <dirent.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/names.h"
#include "launcher/workspace.h"

#define DEPTH_MAX 32

DEFINE_CLEANUP(DIR *, closedir)

int workspace_create(const char *directory, Error *error) {
        /* Who may pass is decided by the state directory above. */
        mode_t saved = umask(0066);
        int r = make_directory(directory, 0711);

        umask(saved);
        return r < 0 ? error_set_errno(error, r, "Cannot create %s: %m", directory) : 0;
}

static int make_owned(const char *path, const Account *account) {
        /* An earlier turn may have locked itself out. */
        if (mkdir(path, 0700) < 0 && (errno != EEXIST || chmod(path, 0700) < 0))
                return -errno;
        return account->foreign ? errno_result(lchown(path, account->uid, account->gid)) : 0;
}

int workspace_make_owned(const char *path, const Account *account, Error *error) {
        int r = make_owned(path, account);

        return r < 0 ? error_set_errno(error, r, "Cannot create %s for the user %s: %m", path,
                                       account->name) :
                       0;
}

int workspace_populate(const char *directory, const Account *account, Error *error) {
        static const char *const names[] = { WORKSPACE_WORK, WORKSPACE_HOME, WORKSPACE_TMP };

        for (size_t i = 0; i < ELEMENTSOF(names); i++) {
                _cleanup_free_ char *path = xasprintf("%s/%s", directory, names[i]);

                int r = workspace_make_owned(path, account, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int remove_children(int top, int parent, const char *name, unsigned depth);

/* A tree can be deeper than any stack, path or descriptor table. So what lies too deep is moved to @top,
 * for a later pass. Nothing here follows a link or climbs through "..". */
static int remove_entry(int top, int parent, const char *name, unsigned depth) {
        if (unlinkat(parent, name, 0) >= 0)
                return 0;
        if (errno != EISDIR)
                return -errno;

        /* A mount point fails here with EBUSY, and so is never entered. */
        if (unlinkat(parent, name, AT_REMOVEDIR) >= 0)
                return 0;
        if (errno != ENOTEMPTY && errno != EEXIST)
                return -errno;

        if (geteuid() != 0)
                (void) fchmodat(parent, name, 0700, AT_SYMLINK_NOFOLLOW);

        if (depth >= DEPTH_MAX) {
                char new_name[RANDOM_ID_SIZE];

                random_id_make(new_name);
                return errno_result(renameat(parent, name, top, new_name));
        }

        int r = remove_children(top, parent, name, depth + 1);
        return r < 0 ? r : errno_result(unlinkat(parent, name, AT_REMOVEDIR));
}

static int remove_children(int top, int parent, const char *name, unsigned depth) {
        int fd = errno_result(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
        if (fd < 0)
                return fd;

        _cleanup_(closedirp) DIR *directory = must(fdopendir(fd));
        for (;;) {
                errno = 0;
                const struct dirent *entry = readdir(directory);
                if (!entry)
                        return -errno;
                if (streq(entry->d_name, ".") || streq(entry->d_name, ".."))
                        continue;

                int r = remove_entry(top, fd, entry->d_name, depth);
                if (r < 0)
                        return r;
        }
}

int workspace_remove(const char *directory, Error *error) {
        _cleanup_close_ int top = errno_result(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

        /* The lock makes a repeated request wait for the first. */
        int r = top < 0 ? top : errno_result(flock(top, LOCK_EX));
        while (r >= 0 && rmdir(directory) < 0)
                r = errno == ENOTEMPTY || errno == EEXIST ? remove_children(top, top, ".", 0) : -errno;

        if (r < 0 && access(directory, F_OK) >= 0)
                return error_set_errno(error, r, "Cannot delete %s: %m", directory);
        return 0;
}
