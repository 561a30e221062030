/* The relay's state directory in memory. A file's bytes and time last only once it is synced, and a name
 * only once its directory is. */

#include "filesystem.h"
#include "blobs.h"

#define STATE_DIRECTORY "relay"
#define PATH_SIZE 128
#define NAMES_MAX 64
#define HANDLES_MAX 64
#define FIRST_FD (1 << 25)

typedef struct Contents {
        Buffer data;
        usec_t modified;
} Contents;

/* It stays in memory until the seed is over. */
typedef struct Inode {
        bool is_directory;
        Contents cached, durable;
        SLIST_ENTRY(Inode) link;
} Inode;

typedef struct Name {
        char path[PATH_SIZE];
        Inode *cached, *durable;
} Name;

/* Reaches the disk whole or not at all. A creation has no @from, and a removal no @to. */
typedef struct Move {
        Name *from, *to;
        Inode *inode;
} Move;

typedef struct Handle {
        Inode *inode;
        char path[PATH_SIZE];
        size_t n_listed;
        struct dirent entry;
} Handle;

static SLIST_HEAD(, Inode) inodes;
static Name names[NAMES_MAX];
static size_t n_names;
static Buffer unsynced_moves;
static Handle handles[HANDLES_MAX];

#define FOREACH_NAME(n) for (Name *n = names; (n) < names + n_names; (n)++)
#define FOREACH_MOVE(m, buffer)                                           \
        for (const Move *m = (const Move *) buffer_bytes(&(buffer)).data, \
                        *end_ = (m) + (buffer).size / sizeof(Move);       \
             (m) < end_; (m)++)

static int fail(int errnum) {
        errno = errnum;
        return -1;
}

/* A dead process changes nothing. */
static bool survives(void) {
        crash_point(world.relay);
        return host_is_live(world.relay);
}

static bool is_full(void) {
        return world.relay->full_until > world.now;
}

static bool is_in(const Name *name, const char *directory) {
        const char *rest = startswith(name->path, directory);

        return rest && *rest == '/' && !strchr(rest + 1, '/');
}

static Name *find(const char *path) {
        FOREACH_NAME(n)
                if (streq(n->path, path))
                        return n;
        return NULL;
}

static Inode *look_up(const char *path) {
        static Inode root = { .is_directory = true };

        return streq(path, STATE_DIRECTORY) ? &root : find(path) ? find(path)->cached : NULL;
}

static Name *intern(const char *path) {
        Name *name = find(path);

        if (name)
                return name;

        assert(n_names < NAMES_MAX);
        name = &names[n_names++];
        *name = (Name) {};
        STRING_COPY(name->path, path);
        return name;
}

static void move(Move m) {
        if (m.from)
                m.from->cached = NULL;
        if (m.to)
                m.to->cached = m.inode;
        buffer_append(&unsynced_moves, BYTES(&m, sizeof(m)));
}

static void persist(const Move *m) {
        if (m->from)
                m->from->durable = NULL;
        if (m->to)
                m->to->durable = m->inode;
}

static Inode *create(const char *path, bool is_directory) {
        Inode *inode = new0(Inode, 1);

        inode->is_directory = is_directory;
        SLIST_INSERT_HEAD(&inodes, inode, link);
        move((Move) { NULL, intern(path), inode });
        return inode;
}

static void copy_contents(Contents *to, const Contents *from) {
        to->data.size = 0;
        buffer_append(&to->data, buffer_bytes(&from->data));
        to->modified = from->modified;
}

static Handle *handle_of(int fd) {
        assert(fd >= FIRST_FD && handles[fd - FIRST_FD].inode);
        return &handles[fd - FIRST_FD];
}

static Contents *contents_of(int fd) {
        return &handle_of(fd)->inode->cached;
}

static void resolve(const char *path, char ret[static PATH_SIZE]) {
        const char *way_up = strstr(path, "/..");

        string_copy(ret, PATH_SIZE, path);
        if (way_up)
                ret[way_up - path] = '\0';
        for (; way_up; way_up = strstr(way_up + 1, "/.."))
                *strrchr(ret, '/') = '\0';
}

int fs_open(const char *path, int flags, ...) {
        Handle *h = handles;

        while (h->inode)
                require(++h < handles + HANDLES_MAX, "The relay has leaked descriptors.");

        resolve(path, h->path);
        Inode *inode = look_up(h->path);

        if (!inode && !(flags & O_CREAT))
                return fail(ENOENT);
        if ((flags & O_CREAT) && !survives())
                return fail(EIO);
        if (!inode && is_full() && one_in(2))
                return fail(ENOSPC);

        h->inode = inode ?: create(h->path, false);
        h->n_listed = 0;
        if (flags & O_TRUNC)
                h->inode->cached.data.size = 0;
        return FIRST_FD + (int) (h - handles);
}

int fs_close(int fd) {
        handle_of(fd)->inode = NULL;
        return 0;
}

ssize_t fs_pread(int fd, void *data, size_t size, off_t offset) {
        Bytes all = buffer_bytes(&contents_of(fd)->data);
        Bytes part = bytes_head(bytes_skip(all, MIN(all.size, offset)), one_in(2) ? 1 + roll(size) : size);

        memcpy(data, part.data, part.size);
        return (ssize_t) part.size;
}

ssize_t fs_preadv2(int fd, const struct iovec *rooms, int n_rooms, off_t offset, int flags) {
        if ((flags & RWF_NOWAIT) && one_in(2))
                return fail(EAGAIN);
        return fs_pread(fd, rooms->iov_base, rooms->iov_len, offset);
}

ssize_t fs_pwrite(int fd, const void *data, size_t size, off_t offset) {
        Contents *c = contents_of(fd);

        if (!survives())
                return fail(EIO);
        if (is_full() && (size = roll(size) / 2) == 0)
                return fail(ENOSPC);

        resize_with_zeroes(&c->data, MAX(c->data.size, offset + size));
        memcpy(c->data.memory + offset, data, size);
        c->modified = clock_now(CLOCK_REALTIME);
        return (ssize_t) size;
}

int fs_ftruncate(int fd, off_t size) {
        if (!survives())
                return fail(EIO);

        resize_with_zeroes(&contents_of(fd)->data, size);
        contents_of(fd)->modified = clock_now(CLOCK_REALTIME);
        return 0;
}

int fs_futimens(int fd, const struct timespec times[2]) {
        if (!survives())
                return fail(EIO);

        contents_of(fd)->modified = times[1].tv_sec * USEC_PER_SEC + times[1].tv_nsec / 1000;
        return 0;
}

static void sync_names(const char *directory) {
        _cleanup_buffer_ Buffer moves = EXCHANGE(unsynced_moves, (Buffer) {});

        FOREACH_MOVE(m, moves) {
                if (is_in(m->to ?: m->from, directory))
                        persist(m);
                else
                        buffer_append(&unsynced_moves, BYTES(m, sizeof(*m)));
        }
}

int fs_fsync(int fd) {
        Handle *h = handle_of(fd);

        commit_boundary(world.relay);
        if (!host_is_live(world.relay))
                return fail(EIO);
        if (EXCHANGE(world.relay->fails_next_sync, false)) {
                tally("fault: failed sync of a blob");
                return fail(EIO);
        }

        if (h->inode->is_directory)
                sync_names(h->path);
        else
                copy_contents(&h->inode->durable, &h->inode->cached);
        commit_boundary(world.relay);
        return 0;
}

/* Others may take the room between this and a write. */
int fs_fstatvfs(int fd, struct statvfs *ret) {
        *ret = (struct statvfs) { .f_frsize = KIB, .f_bavail = is_full() && one_in(2) ? 0 : MIB };
        return 0;
}

static char *path_at(int directory, const char *name) {
        return xasprintf("%s/%s", handle_of(directory)->path, name);
}

int fs_fstatat(int directory, const char *name, struct stat *ret, int flags) {
        _cleanup_free_ char *path = path_at(directory, name);
        const Contents *c = &((Inode *) must(look_up(path)))->cached;

        *ret = (struct stat) { .st_size = (off_t) c->data.size,
                               .st_mtim = { (time_t) (c->modified / USEC_PER_SEC),
                                            (long) (c->modified % USEC_PER_SEC) * 1000 } };
        return 0;
}

int fs_rename(const char *from, const char *to) {
        if (!survives())
                return fail(EIO);
        if (!look_up(from))
                return fail(ENOENT);
        if (to && is_full() && one_in(4))
                return fail(ENOSPC);

        move((Move) { find(from), to ? intern(to) : NULL, look_up(from) });
        return 0;
}

int fs_unlink(const char *path) {
        return fs_rename(path, NULL);
}

int fs_unlinkat(int directory, const char *name, int flags) {
        _cleanup_free_ char *path = path_at(directory, name);

        return fs_unlink(path);
}

DIR *fs_opendir(const char *path) {
        int fd = fs_open(path, O_DIRECTORY);

        return fd < 0 ? NULL : (DIR *) handle_of(fd);
}

struct dirent *fs_readdir(DIR *listing) {
        Handle *h = (Handle *) listing;

        while (h->n_listed < n_names) {
                const Name *name = &names[h->n_listed++];

                if (name->cached && is_in(name, h->path)) {
                        STRING_COPY(h->entry.d_name, strrchr(name->path, '/') + 1);
                        return &h->entry;
                }
        }
        return NULL;
}

int fs_dirfd(DIR *listing) {
        return FIRST_FD + (int) ((Handle *) listing - handles);
}

int fs_closedir(DIR *listing) {
        return fs_close(fs_dirfd(listing));
}

int fs_make_directory(const char *path, mode_t mode) {
        if (look_up(path))
                return 0;

        _cleanup_free_ char *parent = xstrndup(path, strrchr(path, '/') - path);

        if (fs_make_directory(parent, mode) < 0 || !survives())
                return -EIO;

        (void) create(path, true);
        return 0;
}

/* The size and the time may each have reached the disk, and any of the bytes. */
static void lose_contents(Inode *inode) {
        Contents *cached = &inode->cached, *durable = &inode->durable;

        if (one_in(2))
                durable->modified = cached->modified;
        if (one_in(2))
                resize_with_zeroes(&durable->data, cached->data.size);

        size_t end = roll(MIN(durable->data.size, cached->data.size) + 1), start = roll(end + 1);

        if (start < end)
                memcpy(durable->data.memory + start, cached->data.memory + start, end - start);
        copy_contents(cached, durable);
}

void filesystem_lose_power(void) {
        Inode *inode;

        SLIST_FOREACH(inode, &inodes, link)
                lose_contents(inode);
        FOREACH_MOVE(m, unsynced_moves) {
                if (one_in(2))
                        persist(m);
        }
        buffer_done(&unsynced_moves);

        /* A directory comes before what is in it. */
        FOREACH_NAME(n) {
                _cleanup_free_ char *parent = xstrndup(n->path, strrchr(n->path, '/') - n->path);

                n->cached = n->durable = look_up(parent) ? n->durable : NULL;
        }
}

bool filesystem_has_files(void) {
        FOREACH_NAME(n)
                if (n->cached && !n->cached->is_directory)
                        return true;
        return false;
}

bool filesystem_is_in_use(void) {
        for (const Handle *h = handles; h < handles + HANDLES_MAX; h++)
                if (h->inode)
                        return true;
        return false;
}

void filesystem_done(void) {
        for (Inode *inode; (inode = SLIST_FIRST(&inodes)); free(inode)) {
                SLIST_REMOVE_HEAD(&inodes, link);
                buffer_done(&inode->cached.data);
                buffer_done(&inode->durable.data);
        }
        buffer_done(&unsynced_moves);
        n_names = 0;
}
