#include <fcntl.h>
#include <sys/uio.h>

#include "base/log.h"
#include "net/bulk.h"
#include "relay/blob-private.h"

/* A piece that the loop reads itself is still in the CPU's cache when it is encrypted. */
#define CACHED_PIECE_SIZE (64 * KIB)
#define FETCHED_PIECE_SIZE (256 * KIB)

struct BlobReader {
        BlobTask task;
        Blob *blob;
        char *path;
        /* NULL once it has been given up. */
        void (*on_ready)(void *userdata);
        void *userdata;
        bool is_working;

        /* These are the task's while it runs. */
        int fd, result;
        uint64_t position, end;
        Buffer piece;
};

static void prepare_piece(BlobReader *r, size_t size_max) {
        (void) bulk_reserve(&r->piece, MIN(r->end - r->position, size_max));
}

static int read_piece(BlobReader *r, int flags) {
        struct iovec room = { r->piece.memory + r->piece.start,
                              MIN(r->end - r->position, r->piece.capacity - r->piece.start) };

        int n = errno_result(preadv2(r->fd, &room, 1, (off_t) r->position, flags));
        if (n <= 0)
                return n ?: -ENODATA;

        r->piece.size = n;
        r->position += n;
        return 0;
}

static void close_file(BlobTask *task) {
        BlobReader *r = container_of(task, BlobReader, task);

        r->fd = safe_close(r->fd);
}

static void fetch(BlobTask *task) {
        BlobReader *r = container_of(task, BlobReader, task);

        if (r->fd < 0)
                r->fd = errno_result(open(r->path, O_RDONLY | O_CLOEXEC));
        r->result = r->fd < 0 ? r->fd : read_piece(r, 0);
        if (r->position == r->end)
                close_file(task);
}

static void on_done(BlobTask *task) {
        BlobReader *r = container_of(task, BlobReader, task);

        r->is_working = false;
        if (r->on_ready)
                r->on_ready(r->userdata);
        else
                blob_reader_free(r);
}

static void submit(BlobReader *r, void (*run)(BlobTask *task)) {
        r->task = (BlobTask) { run, on_done, &r->blob->shelf->lane };
        r->is_working = true;
        blob_pool_submit(r->blob->shelf->store->pool, &r->task);
}

int blob_reader_next(BlobReader *r, Buffer *ret, Error *error) {
        if (r->is_working)
                return 0;
        if (r->result == -ENOENT)
                return error_copy(error, &blob_not_found);
        if (r->result < 0) {
                (void) log_warning_errno(r->result, "Cannot read %s: %m", r->path);
                return error_set_errno(error, r->result, "The relay cannot read the blob: %m");
        }

        if (r->piece.size == 0 && r->position < r->end) {
                prepare_piece(r, CACHED_PIECE_SIZE);
                /* The kernel gives the loop only what it has in memory. */
                if (r->fd < 0 || read_piece(r, RWF_NOWAIT) < 0) {
                        prepare_piece(r, FETCHED_PIECE_SIZE);
                        submit(r, fetch);
                        return 0;
                }
        }

        r->blob->shelf->store->n_bytes_sent += r->piece.size;
        *ret = EXCHANGE(r->piece, (Buffer) {});
        return 1;
}

BlobReader *blob_reader_new(const BlobFile *file, uint64_t start, uint64_t end,
                            void (*on_ready)(void *userdata), void *userdata) {
        Blob *b = container_of(file, Blob, file);
        BlobReader *r = new0(BlobReader, 1);

        *r = (BlobReader) { .blob = b,
                            .path = blob_file_path(b->shelf->directory, file),
                            .on_ready = on_ready,
                            .userdata = userdata,
                            .fd = -1,
                            .position = start,
                            .end = end };
        b->n_readers++;
        blob_begin_transfer(b);
        return r;
}

BlobReader *blob_reader_free(BlobReader *r) {
        if (!r)
                return NULL;

        r->on_ready = NULL;
        /* The last close of a deleted file frees its blocks, which takes time. */
        if (!r->is_working && r->fd >= 0)
                submit(r, close_file);
        if (r->is_working)
                return NULL;

        r->blob->n_readers--;
        blob_end_transfer(r->blob);
        buffer_done(&r->piece);
        free(r->path);
        return mfree(r);
}
