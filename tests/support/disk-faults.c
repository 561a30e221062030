/* Preloaded into a daemon. While the file $DISK_FAULT holds "KIND SUFFIX N", calls on files whose names end
 * in SUFFIX go wrong, from the Nth on: "sync" fails syncs, "quota" fails writes, and "crash" dies at either.
 */

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool strikes(int fd, const char *wanted) {
        static long n_calls;
        char kind[16], suffix[64], first[16], link[32], path[PATH_MAX] = "";
        FILE *plan = fopen(getenv("DISK_FAULT") ?: "", "re");

        if (!plan)
                return false;
        int n_words = fscanf(plan, "%15s %63s %15s", kind, suffix, first);
        fclose(plan);

        snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
        if (n_words != 3 || strcmp(kind, wanted) != 0 ||
            readlink(link, path, sizeof(path) - 1) < (ssize_t) strlen(suffix))
                return false;
        return strcmp(path + strlen(path) - strlen(suffix), suffix) == 0 &&
               ++n_calls >= strtol(first, NULL, 10);
}

static bool fails(int fd, const char *kind, int error) {
        int saved = errno;

        if (strikes(fd, "crash"))
                raise(SIGKILL);

        bool has_struck = strikes(fd, kind);
        errno = has_struck ? error : saved;
        return has_struck;
}

int fsync(int fd) {
        return fails(fd, "sync", EIO) ? -1 : (int) syscall(SYS_fsync, fd);
}

int fdatasync(int fildes) {
        return fsync(fildes);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset) {
        /* SQLite takes space with writes of one byte. They pass, as if on a copy-on-write file system. */
        return n > 1 && fails(fd, "quota", EDQUOT) ? -1 : syscall(SYS_pwrite64, fd, buf, n, offset);
}
