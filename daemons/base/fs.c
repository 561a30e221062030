#include <dirent.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fs.h"

int read_all(int fd, size_t size_max, Buffer *out) {
        for (size_t total = 0; total <= size_max;) {
                size_t room = MAX(total, 4 * KIB);
                ssize_t n = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(out, room), room));

                if (n <= 0)
                        return errno_result(n);
                out->size += n;
                total += n;
        }
        return -EFBIG;
}

int read_file(const char *path, size_t size_max, Buffer *out) {
        _cleanup_close_ int fd = errno_result(open(path, O_RDONLY | O_CLOEXEC));

        return fd < 0 ? fd : read_all(fd, size_max, out);
}

int write_all(int fd, Bytes data) {
        while (data.size > 0) {
                ssize_t n = TEMP_FAILURE_RETRY(write(fd, data.data, data.size));

                if (n < 0)
                        return errno_result(n);
                data = bytes_skip(data, n);
        }
        return 0;
}

int write_in_place(const char *path, Bytes data, int flags, mode_t mode) {
        _cleanup_close_ int fd = errno_result(open(path, O_WRONLY | O_CLOEXEC | flags, mode));

        return fd < 0 ? fd : write_all(fd, data);
}

int open_dirname(const char *path, int flags) {
        _cleanup_free_ char *copy = xstrdup(path);

        return errno_result(open(dirname(copy), flags | O_DIRECTORY | O_CLOEXEC));
}

int write_file(const char *path, Bytes data, mode_t mode) {
        _cleanup_free_ char *temporary = xasprintf("%s.XXXXXX", path);
        _cleanup_close_ int fd = errno_result(mkostemp(temporary, O_CLOEXEC));

        if (fd < 0)
                return fd;

        int r = write_all(fd, data);
        if (r >= 0 && (fchmod(fd, mode) < 0 || fsync(fd) < 0 || rename(temporary, path) < 0))
                r = -errno;
        if (r < 0) {
                (void) unlink(temporary);
                return r;
        }

        _cleanup_close_ int parent = open_dirname(path, O_RDONLY);
        return parent < 0 ? parent : errno_result(fsync(parent));
}

int make_directory(const char *path, mode_t mode) {
        if (mkdir(path, mode) >= 0 || errno == EEXIST)
                return 0;
        if (errno != ENOENT)
                return -errno;

        _cleanup_free_ char *parents = xstrdup(path);
        for (char *slash = strchr(parents + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
                *slash = '\0';
                if (mkdir(parents, 0755) < 0 && errno != EEXIST)
                        return -errno;
                *slash = '/';
        }
        return mkdir(path, mode) >= 0 || errno == EEXIST ? 0 : -errno;
}

const char *path_below(const char *directory, const char *path) {
        const char *rest = startswith(path, directory);

        return rest && (rest[0] == '\0' || rest[0] == '/' || streq(directory, "/")) ? rest : NULL;
}

int open_parent(const char *top, const char *path, bool create) {
        _cleanup_strv_ char **names = strv_split(path, "/");
        _cleanup_close_ int fd = errno_result(open(top, O_PATH | O_CLOEXEC));

        for (char **name = names; fd >= 0 && name[1]; name++) {
                if (streq(*name, ".."))
                        return -EINVAL;
                if (create)
                        (void) mkdirat(fd, *name, 0755);

                int next = errno_result(openat(fd, *name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
                safe_close(EXCHANGE(fd, next));
        }
        return TAKE_FD(fd);
}

int list_directory(const char *path, char ***ret) {
        _cleanup_free_ struct dirent **entries = NULL;
        int n = errno_result(scandir(path, &entries, NULL, alphasort));

        *ret = n < 0 ? NULL : new0(char *, n + 1);
        for (int i = 0, n_kept = 0; i < n; free(entries[i++]))
                if (!streq(entries[i]->d_name, ".") && !streq(entries[i]->d_name, ".."))
                        (*ret)[n_kept++] = xstrdup(entries[i]->d_name);
        return MIN(n, 0);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *position) {
        return remove(path);
}

int remove_tree(const char *path) {
        int r = errno_result(nftw(path, remove_entry, 32, FTW_DEPTH | FTW_PHYS | FTW_MOUNT));

        return r == -ENOENT ? 0 : r;
}
