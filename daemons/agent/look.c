/* A look into a workspace that its agent may be changing meanwhile. It follows no symbolic link, never
 * climbs, and opens nothing but directories and regular files. openat2() is out of reach under
 * RestrictSUIDSGID=. */

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "agent/look.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fs.h"
#include "base/proto.h"

#define WORKSPACE_PATH "/workspace"
#define LINK_TARGET_SIZE_MAX KIB

DEFINE_CLEANUP(DIR *, closedir)

static int refuse(int errnum, Error *error) {
        return negative(error_set_full(error,
                                       errnum == ENOENT || errnum == ENOTDIR ? ERROR_NOT_FOUND :
                                       errnum == EACCES                      ? ERROR_PERMISSION_DENIED :
                                       errnum == ENAMETOOLONG                ? ERROR_INVALID_ARGUMENT :
                                                                               ERROR_INTERNAL,
                                       errnum, "Cannot read that path in the workspace: %m"));
}

/* Returns a descriptor that can read nothing yet. */
static int walk(const char *top, const char *path, struct stat *ret, Error *error) {
        const char *inside = path[0] == '/' ? startswith(path, WORKSPACE_PATH) : path;
        _cleanup_strv_ char **names = strv_split(strempty(inside), "/");

        if (!inside || (path[0] == '/' && inside[0] && inside[0] != '/') || strv_contains(names, ".."))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give a path inside the workspace, without \"..\", such as src/main.c.");

        _cleanup_close_ int fd = errno_result(open(top, O_PATH | O_CLOEXEC));
        for (char **name = names;; name++) {
                if (fd < 0 || fstat(fd, ret) < 0)
                        return refuse(fd < 0 ? -fd : errno, error);
                if (S_ISLNK(ret->st_mode))
                        return error_set(
                                error, ERROR_INVALID_ARGUMENT,
                                "The path meets a symbolic link, and none is followed. A listing shows "
                                "where it points.");
                if (!name || !*name)
                        return TAKE_FD(fd);

                int next = errno_result(openat(fd, *name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
                safe_close(EXCHANGE(fd, next));
        }
}

/* The very file that was examined. O_NONBLOCK is for one that has a lease on it. */
static int reopen(int fd) {
        _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", fd);

        return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static int read_piece(int path_fd, const Worker__Look *look, Worker__Sight *sight, Error *error) {
        _cleanup_close_ int fd = reopen(path_fd);
        size_t size = MIN((size_t) look->size, LOOK_SIZE_MAX);

        if (fd < 0)
                return refuse(errno, error);
        if (look->offset >= sight->file_size)
                return 0;

        sight->data.data = new0(uint8_t, size);
        ssize_t n = pread(fd, sight->data.data, size, (off_t) look->offset);
        if (n < 0)
                return refuse(errno, error);

        sight->data.len = (size_t) n;
        return 0;
}

static int compare_names(const void *a, const void *b) {
        return strcmp(*(char *const *) a, *(char *const *) b);
}

/* Returns true if some had to go. */
static bool keep_first(char **names, size_t *n) {
        bool has_more = *n > LOOK_ENTRIES_MAX;

        qsort(names, *n, sizeof(*names), compare_names);
        while (*n > LOOK_ENTRIES_MAX)
                free(names[--*n]);
        return has_more;
}

/* Takes over @name. One that has gone meanwhile has no mode. */
static Worker__DirectoryEntry *describe(int directory, char *name) {
        Worker__DirectoryEntry *entry = new0(Worker__DirectoryEntry, 1);
        char target[LINK_TARGET_SIZE_MAX];
        struct stat st = {};

        (void) fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW);
        ssize_t n = S_ISLNK(st.st_mode) ? readlinkat(directory, name, target, sizeof(target)) : 0;

        worker__directory_entry__init(entry);
        entry->name = proto_field(bytes_from_string(name));
        entry->mode = st.st_mode;
        entry->size = (uint64_t) st.st_size;
        entry->modified_usec = (uint64_t) MAX(st.st_mtime, (time_t) 0) * USEC_PER_SEC;
        if (n > 0)
                entry->link_target = proto_field(bytes_from_string(xstrndup(target, (size_t) n)));
        return entry;
}

/* The memory that it takes does not grow with the directory. */
static int list(int path_fd, const Worker__Look *look, Worker__Sight *sight, Error *error) {
        _cleanup_free_ char *after = xstrndup((const char *) proto_bytes(look->after).data, look->after.len);
        char *names[8 * LOOK_ENTRIES_MAX];
        size_t n = 0;

        int fd = reopen(path_fd);
        if (fd < 0)
                return refuse(errno, error);

        _cleanup_(closedirp) DIR *directory = must(fdopendir(fd));
        for (const struct dirent *entry; (entry = readdir(directory));) {
                if (streq(entry->d_name, ".") || streq(entry->d_name, "..") ||
                    strcmp(entry->d_name, after) <= 0)
                        continue;
                if (n == ELEMENTSOF(names))
                        sight->has_more_entries |= keep_first(names, &n);
                names[n++] = xstrdup(entry->d_name);
        }
        sight->has_more_entries |= keep_first(names, &n);

        sight->entries = new0(Worker__DirectoryEntry *, n);
        for (size_t i = 0; i < n; i++)
                sight->entries[sight->n_entries++] = describe(fd, names[i]);
        return 0;
}

static int fill(const char *top, const Worker__Look *look, Worker__Sight *sight, Error *error) {
        struct stat st = {};

        _cleanup_close_ int fd = walk(top, look->path, &st, error);
        if (fd < 0)
                return fd;

        if (look->is_listing)
                return S_ISDIR(st.st_mode) ?
                               list(fd, look, sight, error) :
                               error_set(error, ERROR_INVALID_ARGUMENT, "That is not a directory.");
        if (!S_ISREG(st.st_mode))
                return error_set(error, ERROR_INVALID_ARGUMENT, "That is %s.",
                                 S_ISDIR(st.st_mode) ? "a directory. List it" : "not a regular file");

        sight->file_size = (uint64_t) st.st_size;
        return read_piece(fd, look, sight, error);
}

void look_take(const char *top, const Worker__Look *look, Buffer *out) {
        _cleanup_proto_ Worker__Sight *sight = new0(Worker__Sight, 1);
        Error error;

        worker__sight__init(sight);
        if (fill(top, look, sight, &error) < 0) {
                sight->reason = xstrdup(error_name(error.code));
                sight->error = xstrdup(error.message);
        }
        frame_pack(out, sight);
}
