/* A SQLite VFS in memory, with a page cache in front of each disk. */

#include <sqlite3.h>

#include "world.h"

#define SECTOR_SIZE 512

typedef struct Extent {
        size_t offset, size;
} Extent;

typedef struct Image {
        Buffer data;
        bool exists;
} Image;

typedef struct File {
        Image cached, durable;
        /* The Extents that were written since the last sync. */
        Buffer dirty;
        /* What the next process will find, while the dying one still writes to the cache. */
        Image left;
        Image copies[_COPY_MAX];
} File;

typedef enum FileKind {
        FILE_DATABASE,
        FILE_WAL,
        FILE_JOURNAL,
        _FILE_MAX,
} FileKind;

typedef struct Handle {
        sqlite3_file base;
        File *file;
} Handle;

/* For hubs, nodes and the relay. The buffers serve one seed after another. */
static File disks[3][NODES_PER_WORLD][_FILE_MAX];

static File *files_of(const Host *host) {
        return disks[host == world.relay ? 2 : host->role == ROLE_NODE][host->number];
}

#define FOREACH_FILE(f, host) for (File *f = files_of(host); (f) < files_of(host) + _FILE_MAX; (f)++)

void resize_with_zeroes(Buffer *b, size_t size) {
        if (size > b->size)
                memset(buffer_reserve(b, size - b->size), 0, size - b->size);
        b->size = size;
}

static void write_at(Buffer *b, size_t offset, Bytes data) {
        if (data.size == 0)
                return;

        resize_with_zeroes(b, MAX(b->size, offset));
        if (offset + data.size > b->size)
                buffer_reserve(b, offset + data.size - b->size);
        memcpy(b->memory + offset, data.data, data.size);
        b->size = MAX(b->size, offset + data.size);
}

static void copy_image(Image *to, const Image *from) {
        to->exists = from->exists;
        to->data.size = 0;
        write_at(&to->data, 0, buffer_bytes(&from->data));
}

static void write_back(File *f, Extent e) {
        if (e.offset < f->cached.data.size)
                write_at(&f->durable.data, e.offset,
                         bytes_head(bytes_skip(buffer_bytes(&f->cached.data), e.offset), e.size));
}

#define FOREACH_DIRTY(e, f)                                                     \
        for (const Extent *e = (const Extent *) buffer_bytes(&(f)->dirty).data, \
                          *end_ = (e) + (f)->dirty.size / sizeof(Extent);       \
             (e) < end_; (e)++)

/* Any of the unsynced writes may have made it, whole or torn. */
static void lose_cache(File *f) {
        bool is_orderly = one_in(2);

        FOREACH_DIRTY(e, f) {
                if (!one_in(is_orderly ? 16 : 2))
                        write_back(f, *e);
                else {
                        write_back(f, (Extent) { e->offset, MIN(e->size, roll(8) * SECTOR_SIZE) });
                        if (is_orderly)
                                break;
                }
        }
        f->dirty.size = 0;
}

void disk_detach(Host *host, Death how) {
        FOREACH_FILE(f, host) {
                if (how == DEATH_POWER_LOSS)
                        lose_cache(f);
                copy_image(&f->left, how == DEATH_POWER_LOSS ? &f->durable : &f->cached);
        }
}

void disk_reattach(Host *host) {
        FOREACH_FILE(f, host)
                f->left = EXCHANGE(f->cached, f->left);
}

void disk_save(Host *host, Copy copy) {
        FOREACH_FILE(f, host)
                copy_image(&f->copies[copy], &f->cached);
}

static void replace(File *f, const Image *image) {
        copy_image(&f->cached, image);
        copy_image(&f->durable, image);
        f->dirty.size = 0;
}

void disk_restore(Host *host, Copy copy) {
        FOREACH_FILE(f, host)
                replace(f, &f->copies[copy]);
}

void disk_wipe(Host *host) {
        FOREACH_FILE(f, host)
                replace(f, &(Image) {});
}

static File *file_of(sqlite3_file *handle) {
        return ((Handle *) handle)->file;
}

static int file_read(sqlite3_file *handle, void *out, int size, sqlite3_int64 offset) {
        Bytes all = buffer_bytes(&file_of(handle)->cached.data);
        Bytes part = bytes_head(bytes_skip(all, MIN(all.size, offset)), size);

        memcpy(out, part.data, part.size);
        memset((uint8_t *) out + part.size, 0, size - part.size);
        return part.size < (size_t) size ? SQLITE_IOERR_SHORT_READ : SQLITE_OK;
}

static int file_write(sqlite3_file *handle, const void *data, int size, sqlite3_int64 offset) {
        File *f = file_of(handle);

        if (world.current->full_until > world.now && (size_t) (offset + size) > f->cached.data.size)
                return SQLITE_FULL;

        write_at(&f->cached.data, offset, BYTES(data, size));
        if (host_is_live(world.current))
                buffer_append(&f->dirty, BYTES(&((Extent) { offset, size }), sizeof(Extent)));
        return SQLITE_OK;
}

static int file_truncate(sqlite3_file *handle, sqlite3_int64 size) {
        resize_with_zeroes(&file_of(handle)->cached.data, size);
        return SQLITE_OK;
}

static int file_sync(sqlite3_file *handle, int flags) {
        Host *host = world.current;
        File *f = file_of(handle);

        commit_boundary(host);
        if (!host_is_live(host))
                return SQLITE_OK;

        /* As on Linux, what could not be written stays readable, and is not tried again. */
        if (EXCHANGE(host->fails_next_sync, false)) {
                tally("fault: failed sync");
                lose_cache(f);
                return SQLITE_IOERR_FSYNC;
        }

        FOREACH_DIRTY(e, f)
                write_back(f, *e);
        resize_with_zeroes(&f->durable.data, f->cached.data.size);
        f->dirty.size = 0;
        commit_boundary(host);
        return SQLITE_OK;
}

static int file_size(sqlite3_file *handle, sqlite3_int64 *ret) {
        *ret = (sqlite3_int64) file_of(handle)->cached.data.size;
        return SQLITE_OK;
}

static int file_close(sqlite3_file *handle) {
        return SQLITE_OK;
}

static int file_lock(sqlite3_file *handle, int level) {
        return SQLITE_OK;
}

static int file_is_reserved(sqlite3_file *handle, int *ret) {
        *ret = false;
        return SQLITE_OK;
}

static int file_control(sqlite3_file *handle, int operation, void *argument) {
        return SQLITE_NOTFOUND;
}

static int file_sector_size(sqlite3_file *handle) {
        return SECTOR_SIZE;
}

static int file_characteristics(sqlite3_file *handle) {
        return SQLITE_IOCAP_POWERSAFE_OVERWRITE;
}

/* NULL for a file that is not a database's. */
static File *find_file(const char *path) {
        static const char *const suffixes[_FILE_MAX] = { ".db", ".db-wal", ".db-journal" };

        for (FileKind kind = 0; kind < _FILE_MAX; kind++)
                if (streq(strempty(strrchr(path, '.')), suffixes[kind]))
                        return &files_of(world.current)[kind];
        return NULL;
}

static int vfs_open(sqlite3_vfs *vfs, const char *path, sqlite3_file *handle, int flags, int *ret_flags) {
        static const sqlite3_io_methods methods = { 1,
                                                    file_close,
                                                    file_read,
                                                    file_write,
                                                    file_truncate,
                                                    file_sync,
                                                    file_size,
                                                    file_lock,
                                                    file_lock,
                                                    file_is_reserved,
                                                    file_control,
                                                    file_sector_size,
                                                    file_characteristics };
        File *f = must(find_file(path));

        *(Handle *) handle = (Handle) { { NULL }, f };
        if (!f->cached.exists && !(flags & SQLITE_OPEN_CREATE))
                return SQLITE_CANTOPEN;

        f->cached.exists = true;
        f->durable.exists |= host_is_live(world.current);
        handle->pMethods = &methods;
        if (ret_flags)
                *ret_flags = flags;
        return SQLITE_OK;
}

static int vfs_delete(sqlite3_vfs *vfs, const char *path, int syncs_directory) {
        File *f = must(find_file(path));

        if (host_is_live(world.current))
                replace(f, &(Image) {});
        else
                copy_image(&f->cached, &(Image) {});
        return SQLITE_OK;
}

static int vfs_access(sqlite3_vfs *vfs, const char *path, int flags, int *ret) {
        *ret = find_file(path) && find_file(path)->cached.data.size > 0;
        return SQLITE_OK;
}

static int vfs_full_path(sqlite3_vfs *vfs, const char *path, int size, char *out) {
        string_copy(out, size, path);
        return SQLITE_OK;
}

static int vfs_randomness(sqlite3_vfs *vfs, int size, char *out) {
        random_bytes(out, size);
        return size;
}

void disk_register(void) {
        static sqlite3_vfs vfs = { 1,
                                   sizeof(Handle),
                                   64,
                                   .zName = "simulated",
                                   .xOpen = vfs_open,
                                   .xDelete = vfs_delete,
                                   .xAccess = vfs_access,
                                   .xFullPathname = vfs_full_path,
                                   .xRandomness = vfs_randomness };

        (void) sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
        (void) sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
        (void) sqlite3_vfs_register(&vfs, true);
}
