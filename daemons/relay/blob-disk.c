#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/daemon.h"
#include "base/fs.h"
#include "base/parse.h"
#include "base/text.h"
#include "relay/blob-disk.h"

/* Dirty pages are written out in steps of this size. Else the database's next sync could wait for them all.
 */
#define FLUSH_SIZE (4 * MIB)
/* What is hashed is still in the CPU's cache when it is written. */
#define PIECE_SIZE (128 * KIB)
#define INODES_KEPT_FREE 64

static int fail(Error *error, int errnum) {
        if (errnum == -ENOSPC || errnum == -EDQUOT)
                return error_set(
                        error, ERROR_STORAGE_FULL,
                        "The relay's disk has no room for blobs. Delete some, or ask its operator.");
        return error_set_errno(error, errnum, "The relay cannot use a blob's file: %m");
}

/* A name has changed, so after a failure nobody knows what the disk holds. */
static void sync_directory(int fd, const char *path) {
        Error error;

        if (fsync(fd) < 0) {
                (void) error_set_errno(&error, errno, "Cannot sync %s: %m", path);
                daemon_die(&error);
        }
}

static int open_directory(const char *path) {
        return errno_result(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static char *file_name(const BlobFile *file) {
        return file->is_complete ?
                       xstrdup(file->sha256) :
               file->n_held == 0 ?
                       xasprintf("%s.new", file->sha256) :
                       xasprintf("%s.%" PRIu64 ".%" PRIu64 ".part", file->sha256, file->size, file->n_held);
}

char *blob_file_path(const char *directory, const BlobFile *file) {
        _cleanup_free_ char *name = file_name(file);

        return xasprintf("%s/%s", directory, name);
}

int blob_file_parse_name(const char *name, BlobFile *ret) {
        _cleanup_strv_ char **words = strv_split(name, ".");
        size_t n_words = strv_length(words);
        BlobFile file = { .is_complete = n_words == 1 };
        Key hash;

        if (n_words == 0 || hex_decode(words[0], hash.bytes, KEY_SIZE) < 0 ||
            (n_words == 4 && (parse_unsigned(words[1], 2, INT64_MAX, &file.size) < 0 ||
                              parse_unsigned(words[2], 1, file.size - 1, &file.n_held) < 0)))
                return -EINVAL;

        hex_encode(KEY_BYTES(hash), file.sha256);
        _cleanup_free_ char *spelling = file_name(&file);
        if (!streq(spelling, name))
                return -EINVAL;

        *ret = file;
        return 0;
}

/* Returns false for a file that is ours but holds nothing. */
static bool add_facts(BlobFile *file, const struct stat *st) {
        file->put_at = MAX(st->st_mtim.tv_sec, 0) * USEC_PER_SEC + st->st_mtim.tv_nsec / 1000;
        if (file->is_complete)
                file->size = file->n_held = st->st_size;
        return blob_file_exists(file) && (uint64_t) st->st_size >= file->n_held;
}

static int compare_files(const void *a, const void *b) {
        const BlobFile *x = a, *y = b;

        return strcmp(x->sha256, y->sha256)            ?:
                       y->is_complete - x->is_complete ?:
                       x->put_at < y->put_at           ? 1 :
                                                         -1;
}

int blob_directory_load(const char *directory, void (*visit)(const BlobFile *file, void *userdata),
                        void *userdata) {
        _cleanup_buffer_ Buffer found = {};
        DIR *listing = opendir(directory);
        struct stat st;
        BlobFile file;

        if (!listing)
                return errno_result(-1);

        for (struct dirent *entry; (entry = readdir(listing));) {
                if (blob_file_parse_name(entry->d_name, &file) < 0 ||
                    fstatat(dirfd(listing), entry->d_name, &st, 0) < 0)
                        continue;
                if (add_facts(&file, &st))
                        buffer_append(&found, BYTES(&file, sizeof(file)));
                else
                        (void) unlinkat(dirfd(listing), entry->d_name, 0);
        }

        BlobFile *files = (BlobFile *) found.memory;
        size_t n_files = found.size / sizeof(BlobFile);

        /* A crash may have come between a new file's rename and the old one's removal. */
        if (files)
                qsort(files, n_files, sizeof(BlobFile), compare_files);
        for (size_t i = 0; files && i < n_files; i++)
                if (i > 0 && streq(files[i].sha256, files[i - 1].sha256))
                        (void) blob_file_remove(directory, &files[i], &(Error) {});
                else
                        visit(&files[i], userdata);

        /* Or between a rename and its sync. */
        sync_directory(dirfd(listing), directory);
        closedir(listing);
        return 0;
}

static int sync_ancestor(const char *directory, const char *way_up) {
        _cleanup_free_ char *path = xasprintf("%s/%s", directory, way_up);
        _cleanup_close_ int fd = open_directory(path);

        if (fd >= 0)
                sync_directory(fd, path);
        return fd < 0 ? fd : 0;
}

int blob_directory_remove(const char *directory, Error *error) {
        _cleanup_free_ char *parent = xstrndup(directory, strrchr(directory, '/') - directory);

        int r = remove_tree(directory);
        if (r >= 0)
                r = sync_ancestor(parent, ".");
        return r < 0 && r != -ENOENT ? error_set_errno(error, r, "Cannot delete %s: %m", directory) : 0;
}

static int stamp_and_sync(int fd, usec_t now) {
        struct timespec time = { (time_t) (now / USEC_PER_SEC), (long) (now % USEC_PER_SEC) * 1000 };

        return futimens(fd, (struct timespec[]) { time, time }) < 0 ? errno_result(-1) :
                                                                      errno_result(fsync(fd));
}

int blob_file_touch(const char *directory, BlobFile *file, Error *error) {
        _cleanup_free_ char *path = blob_file_path(directory, file);
        _cleanup_close_ int fd = errno_result(open(path, O_RDONLY | O_CLOEXEC));
        usec_t now = clock_now(CLOCK_REALTIME);

        if (fd == -ENOENT) {
                file->n_held = file->is_complete = false;
                return 0;
        }

        int r = fd < 0 ? fd : stamp_and_sync(fd, now);
        if (r < 0)
                return fail(error, r);

        file->put_at = now;
        return 0;
}

int blob_file_remove(const char *directory, const BlobFile *file, Error *error) {
        _cleanup_free_ char *name = file_name(file);
        _cleanup_close_ int fd = open_directory(directory);

        int r = fd < 0 ? fd : errno_result(unlinkat(fd, name, 0));
        if (r < 0)
                return r == -ENOENT ? 0 : fail(error, r);

        sync_directory(fd, directory);
        return 0;
}

static bool hash_gives(const EVP_MD_CTX *hash, const Key *expected) {
        Key result = sha256_so_far(hash);

        return key_equal(&result, expected);
}

static int rehash(int fd, uint64_t size, EVP_MD_CTX **ret) {
        _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *hash = sha256_begin(NULL);
        _cleanup_free_ uint8_t *piece = must(malloc(PIECE_SIZE));

        for (uint64_t at = 0; at < size;) {
                int n = errno_result(pread(fd, piece, MIN(size - at, PIECE_SIZE), (off_t) at));

                if (n <= 0)
                        return n ?: -EIO;
                must_succeed(EVP_DigestUpdate(hash, piece, n));
                at += n;
        }

        *ret = TAKE_PTR(hash);
        return 0;
}

/* What the writer's file holds before it. */
static uint64_t base_of(const BlobWriter *w) {
        return w->is_fresh ? 0 : w->file.n_held;
}

static char *writer_path(const BlobWriter *w) {
        BlobFile file = w->file;

        file.n_held = base_of(w);
        return blob_file_path(w->directory, &file);
}

static int prepare_directory(const char *directory) {
        int r = make_directory(directory, 0700);

        return r < 0 ? r : sync_ancestor(directory, "..") ?: sync_ancestor(directory, "../..");
}

static int writer_open(BlobWriter *w) {
        if (w->hash)
                return 0;

        _cleanup_free_ char *path = writer_path(w);

        int r = w->needs_directory ? prepare_directory(w->directory) : 0;
        if (r < 0)
                return r;

        _cleanup_close_ int fd =
                errno_result(open(path, O_RDWR | O_CLOEXEC | (w->is_fresh ? O_CREAT | O_TRUNC : 0), 0600));
        if (fd < 0)
                return fd;
        if (!w->is_fresh && !*w->held_hash && (r = rehash(fd, base_of(w), w->held_hash)) < 0)
                return r;

        w->hash = sha256_begin(w->is_fresh ? NULL : *w->held_hash);
        w->n_flushed = base_of(w);
        w->fd = TAKE_FD(fd);
        return 0;
}

static int check_room(const BlobWriter *w, size_t size) {
        struct statvfs disk;

        if (fstatvfs(w->fd, &disk) < 0)
                return errno_result(-1);

        uint64_t room = (uint64_t) disk.f_bavail * disk.f_frsize;
        uint64_t wanted = w->part.end == BLOB_SIZE_UNKNOWN ? size : w->part.end - w->position;

        return room < w->keep_free || room - w->keep_free < wanted ||
                               (disk.f_files > 0 && disk.f_favail < INODES_KEPT_FREE) ?
                       -ENOSPC :
                       0;
}

static int append(BlobWriter *w, Bytes data) {
        while (data.size > 0) {
                int n = errno_result(
                        pwrite(w->fd, data.data, MIN(data.size, PIECE_SIZE), (off_t) w->position));

                if (n < 0)
                        return n;
                must_succeed(EVP_DigestUpdate(w->hash, data.data, n));
                w->position += n;
                data = bytes_skip(data, n);
        }
        return 0;
}

/* Starts on the new pages, and waits for those of a few steps ago. That takes their errors, which a sync
 * would no longer report. */
static int flush(BlobWriter *w) {
        uint64_t end = w->position - w->position % FLUSH_SIZE, lag = 4 * FLUSH_SIZE;

        if (end <= w->n_flushed)
                return 0;

        uint64_t start = EXCHANGE(w->n_flushed, end);
        int r = errno_result(
                sync_file_range(w->fd, (off_t) start, (off_t) (end - start), SYNC_FILE_RANGE_WRITE));

        if (r >= 0 && end > lag)
                r = errno_result(
                        sync_file_range(w->fd, 0, (off_t) (end - lag), SYNC_FILE_RANGE_WAIT_BEFORE));
        return r == -ENOSYS ? 0 : r;
}

int blob_writer_write(BlobWriter *w, Bytes data, Error *error) {
        int r;

        if (w->part.digest_kind == DIGEST_OF_PART) {
                w->part_hash = w->part_hash ?: sha256_begin(NULL);
                must_succeed(EVP_DigestUpdate(w->part_hash, data.data, data.size));
        }

        size_t n_known = w->position < base_of(w) ? MIN(base_of(w) - w->position, data.size) : 0;

        w->position += n_known;
        data = bytes_skip(data, n_known);
        if (w->position < base_of(w))
                return 0;

        if ((r = writer_open(w)) < 0 || (r = check_room(w, data.size)) < 0 || (r = append(w, data)) < 0 ||
            (r = flush(w)) < 0)
                return fail(error, r);
        return 0;
}

static bool part_is_intact(const BlobWriter *w) {
        if (w->part.digest_kind == DIGEST_OF_PART)
                return hash_gives(w->part_hash, &w->part.digest);
        /* A running digest that ends among the held bytes cannot be checked, but then nothing is stored. */
        return w->part.digest_kind == DIGEST_NONE || !w->hash || hash_gives(w->hash, &w->part.digest);
}

static void release(BlobWriter *w) {
        EVP_MD_CTX_free(TAKE_PTR(w->hash));
        w->fd = safe_close(w->fd);
}

static int reject_whole(BlobWriter *w, Error *error) {
        if (!w->is_fresh && blob_file_remove(w->directory, &w->file, error) >= 0) {
                release(w);
                w->file.n_held = 0;
        }
        return error_set(
                error, ERROR_BLOB_HASH_MISMATCH,
                "The object's bytes do not have the SHA-256 that names it. Put it again from its start.");
}

static int publish(BlobWriter *w, const BlobFile *file) {
        _cleanup_free_ char *from = writer_path(w), *to = blob_file_path(w->directory, file),
                            *replaced = file_name(&w->file);
        _cleanup_close_ int directory = open_directory(w->directory);
        int r = directory;

        /* A crash may have left more than this part has overwritten. */
        if (r < 0 || (!w->is_fresh && (r = errno_result(ftruncate(w->fd, (off_t) w->position))) < 0) ||
            (r = stamp_and_sync(w->fd, file->put_at)) < 0 || (r = errno_result(rename(from, to))) < 0)
                return r;

        sync_directory(directory, w->directory);
        if (w->is_fresh && blob_file_exists(&w->file))
                (void) unlinkat(directory, replaced, 0);
        return 0;
}

int blob_writer_commit(BlobWriter *w, Error *error) {
        BlobFile file = w->file;
        Key name;

        if (!part_is_intact(w))
                return error_set(error, ERROR_BLOB_HASH_MISMATCH,
                                 "The part does not match its digest. Send it again.");
        if (!w->is_fresh && w->position <= w->file.n_held)
                return blob_file_touch(w->directory, &w->file, error);

        file.n_held = w->position;
        file.size = w->part.size == BLOB_SIZE_UNKNOWN ? w->position : w->part.size;
        file.is_complete = file.n_held == file.size;
        file.put_at = clock_now(CLOCK_REALTIME);
        if (file.is_complete &&
            (hex_decode(file.sha256, name.bytes, KEY_SIZE) < 0 || !hash_gives(w->hash, &name)))
                return reject_whole(w, error);

        int r = publish(w, &file);
        if (r < 0)
                return fail(error, r);

        EVP_MD_CTX_free(EXCHANGE(*w->held_hash, file.is_complete ? NULL : TAKE_PTR(w->hash)));
        w->file = file;
        release(w);
        return 0;
}

void blob_writer_close(BlobWriter *w) {
        if (w->fd < 0)
                return;

        _cleanup_free_ char *path = writer_path(w);

        /* If this fails, the next put or start does it. */
        (void) !(w->is_fresh ? unlink(path) : ftruncate(w->fd, (off_t) w->file.n_held));
        release(w);
}

void blob_writer_done(BlobWriter *w) {
        EVP_MD_CTX_free(TAKE_PTR(w->part_hash));
}
