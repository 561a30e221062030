/* Puts, probes and deletions. Only the first in a blob's queue touches its file, one task at a time. */

#include <inttypes.h>

#include "base/log.h"
#include "relay/blob-private.h"

/* Each task costs two wake-ups. This must stay below a stream's window. */
#ifndef BATCH_SIZE
#define BATCH_SIZE (256 * KIB)
#endif
/* Whoever resumes an upload should not have to wait until its dead connection has stalled. */
#define PATIENCE (2 * USEC_PER_SEC)

struct BlobChange {
        BlobTask task;
        Blob *blob;
        BlobRequest request;
        TAILQ_ENTRY(BlobChange) link;
        bool is_working, is_writing, is_abandoned;
        usec_t last_moved;

        /* These are the task's while it runs. */
        BlobWriter writer;
        Buffer data;
        bool is_last;
        Error error;
};

static void take_turn(BlobChange *c);

static BlobChange *change_of(BlobTask *task) {
        return container_of(task, BlobChange, task);
}

static void submit(BlobChange *c, void (*run)(BlobTask *task), void (*on_done)(BlobTask *task)) {
        c->task = (BlobTask) { run, on_done, &c->blob->shelf->lane };
        c->is_working = true;
        blob_pool_submit(c->blob->shelf->store->pool, &c->task);
}

static bool has_size(const BlobFile *file, uint64_t size) {
        return size == file->size || (size == BLOB_SIZE_UNKNOWN && file->is_complete);
}

static void report(const BlobChange *c) {
        const Error *error = c->error.code == ERROR_NONE ? NULL : &c->error;
        BlobFile file = c->blob->file;

        if (!blob_file_exists(&file) || !has_size(&file, c->request.part.size)) {
                file.size = c->request.part.size;
                file.put_at = file.n_held = file.is_complete = false;
        }

        c->blob->shelf->store->n_failures[c->error.code]++;
        if (c->error.code == ERROR_INTERNAL)
                log_warning("%s", c->error.message);
        if (!c->is_abandoned)
                c->request.on_done(&file, c->is_writing && file.is_complete, error, c->request.userdata);
}

static void finish(BlobChange *c) {
        Blob *b = c->blob;
        bool had_turn = c == TAILQ_FIRST(&b->changes);

        report(c);
        TAILQ_REMOVE(&b->changes, c, link);
        blob_writer_done(&c->writer);
        free(c);

        BlobChange *next = had_turn ? TAILQ_FIRST(&b->changes) : NULL;

        if (had_turn)
                blob_unreserve(b);
        blob_end_transfer(b);
        if (next)
                take_turn(next);
}

static void on_settled(BlobTask *task) {
        BlobChange *c = change_of(task);

        blob_set_file(c->blob, &c->writer.file);
        finish(c);
}

static void remove_file(BlobTask *task) {
        BlobChange *c = change_of(task);

        /* A file that cannot be deleted is forgotten until the next start, or it would expire again and
         * again. */
        (void) blob_file_remove(c->writer.directory, &c->writer.file, &c->error);
        c->writer.file.n_held = c->writer.file.is_complete = false;
}

static void touch_file(BlobTask *task) {
        BlobChange *c = change_of(task);

        (void) blob_file_touch(c->writer.directory, &c->writer.file, &c->error);
}

static void on_touched(BlobTask *task) {
        BlobChange *c = change_of(task);

        if (blob_file_exists(&c->writer.file) || c->is_abandoned)
                return on_settled(task);

        /* Somebody has deleted the file by hand. */
        c->is_working = false;
        blob_set_file(c->blob, &c->writer.file);
        take_turn(c);
}

static void close_writer(BlobTask *task) {
        blob_writer_close(&change_of(task)->writer);
}

static bool starts_afresh(const BlobChange *c) {
        const BlobPart *part = &c->request.part;
        const BlobFile *file = &c->blob->file;

        /* A whole object does not build on parts, which may be wrong. */
        return !blob_file_exists(file) || part->size != file->size ||
               (c->writer.position == 0 && part->end == part->size);
}

static uint64_t resume_offset(const BlobChange *c) {
        return starts_afresh(c) ? 0 : c->blob->file.n_held;
}

static BlobChange *first_that_can_go(const Blob *b) {
        BlobChange *c = TAILQ_FIRST(&b->changes);

        while ((c = TAILQ_NEXT(c, link)) && c->writer.position > resume_offset(c))
                continue;
        return c;
}

/* If the other change stores what this one had written, it can go on from there. */
static void on_yielded(BlobTask *task) {
        BlobChange *c = change_of(task), *next = first_that_can_go(c->blob);
        Blob *b = c->blob;

        if (c->is_abandoned)
                return finish(c);

        c->is_working = c->is_writing = false;
        blob_unreserve(b);
        if (next) {
                TAILQ_REMOVE(&b->changes, next, link);
                TAILQ_INSERT_HEAD(&b->changes, next, link);
                TAILQ_REMOVE(&b->changes, c, link);
                TAILQ_INSERT_TAIL(&b->changes, c, link);
        }
        take_turn(next ?: c);
}

static int on_patience(sd_event_source *source, usec_t now, void *userdata) {
        Blob *b = userdata;
        BlobChange *c = TAILQ_FIRST(&b->changes);

        if (!c || !TAILQ_NEXT(c, link))
                return 0;

        usec_t left = usec_until(c->last_moved + PATIENCE, steady_now());

        if (left == 0 && blob_change_wants_data(c) && first_that_can_go(b))
                submit(c, close_writer, on_yielded);
        timer_arm(b->shelf->store->event, &b->patience, left ?: PATIENCE, on_patience, b);
        return 0;
}

static void want_data(BlobChange *c) {
        c->is_working = false;
        blob_change_note_progress(c);
        c->request.on_ready(c->request.userdata);
}

static void write_data(BlobTask *task) {
        BlobChange *c = change_of(task);

        int r = blob_writer_write(&c->writer, buffer_bytes(&c->data), &c->error);
        if (r >= 0 && c->is_last)
                r = blob_writer_commit(&c->writer, &c->error);
        if (r < 0 || c->is_last)
                blob_writer_close(&c->writer);
}

static void on_written(BlobTask *task) {
        BlobChange *c = change_of(task);

        buffer_done(&c->data);
        if (c->error.code == ERROR_NONE)
                c->blob->shelf->has_directory = true;

        if (c->is_last || c->error.code != ERROR_NONE)
                on_settled(task);
        else if (c->is_abandoned)
                submit(c, close_writer, on_settled);
        else
                want_data(c);
}

static int check_size(const BlobChange *c, uint64_t size, Error *error) {
        uint64_t size_max = c->blob->shelf->store->config->size_max;

        if (size <= size_max)
                return 0;
        return error_set(error, ERROR_LIMIT_EXCEEDED,
                         "A blob has at most %" PRIu64
                         " bytes. Split it, or have BlobSizeMax= raised at the relay.",
                         size_max);
}

static int reserve(BlobChange *c, uint64_t size, Error *error) {
        return check_size(c, size, error) < 0 ? -EFBIG : blob_reserve(c->blob, size, error);
}

static int begin_writing(BlobChange *c, Error *error) {
        const Shelf *shelf = c->blob->shelf;
        BlobWriter *w = &c->writer;

        if (w->part.size != BLOB_SIZE_UNKNOWN && reserve(c, w->part.size, error) < 0)
                return -EFBIG;
        if (w->position > resume_offset(c))
                return error_set(error, ERROR_BLOB_UPLOAD_GAP,
                                 "The relay holds %" PRIu64 " bytes of this upload. Resume there.",
                                 resume_offset(c));

        w->is_fresh = starts_afresh(c);
        w->needs_directory = !shelf->has_directory;
        w->keep_free = shelf->store->config->keep_free;
        c->is_writing = true;
        return 0;
}

static void take_turn(BlobChange *c) {
        const BlobFile *file = &c->blob->file;
        uint64_t size = c->request.part.size;

        c->writer.file = *file;
        if (c->request.kind == BLOB_DELETE)
                return blob_file_exists(file) ? submit(c, remove_file, on_settled) : finish(c);
        if ((file->is_complete || (c->request.kind == BLOB_PROBE && blob_file_exists(file))) &&
            has_size(file, size))
                return submit(c, touch_file, on_touched);

        if (file->is_complete)
                (void) error_set(&c->error, ERROR_BLOB_HASH_MISMATCH,
                                 "The object with this SHA-256 has %" PRIu64
                                 " bytes. Check the hash and the size.",
                                 file->size);
        else if (c->request.kind == BLOB_PROBE)
                (void) check_size(c, size, &c->error);
        else if (begin_writing(c, &c->error) >= 0)
                return want_data(c);
        finish(c);
}

void blob_change_start(BlobStore *s, const char *account, const BlobRequest *request, BlobChange **ret) {
        Blob *b = blob_get(shelf_get(s, account), request->sha256);
        BlobChange *first = TAILQ_FIRST(&b->changes), *c = new0(BlobChange, 1);

        *c = (BlobChange) {
                .blob = b,
                .request = *request,
                .writer = { b->shelf->directory, request->part, request->part.start,
                            .held_hash = &b->held_hash, .fd = -1 },
        };
        TAILQ_INSERT_TAIL(&b->changes, c, link);
        blob_begin_transfer(b);
        *ret = c;

        if (!first)
                take_turn(c);
        else if (request->kind == BLOB_PROBE && first->is_writing)
                finish(c);
        else if (TAILQ_NEXT(first, link) == c)
                timer_arm(s->event, &b->patience, 0, on_patience, b);
}

bool blob_change_wants_data(const BlobChange *c) {
        return c->is_writing && !c->is_working;
}

void blob_change_note_progress(BlobChange *c) {
        c->last_moved = steady_now();
}

static int check_length(BlobChange *c, uint64_t end, bool is_last, Error *error) {
        const BlobPart *part = &c->request.part;

        if (part->end == BLOB_SIZE_UNKNOWN)
                return reserve(c, end, error);
        if (end > part->end || (is_last && end < part->end))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The data must have the %" PRIu64 " bytes that were announced.",
                                 part->end - part->start);
        return 0;
}

int blob_change_offer(BlobChange *c, Buffer *data, bool is_last, Error *error) {
        BlobStore *s = c->blob->shelf->store;

        assert(blob_change_wants_data(c));

        if (check_length(c, c->writer.position + data->size, is_last, error) < 0) {
                c->error = *error;
                return -EINVAL;
        }
        if (data->size < BATCH_SIZE && !is_last)
                return 0;

        s->n_bytes_received += data->size;
        c->data = EXCHANGE(*data, (Buffer) {});
        c->is_last = is_last;
        submit(c, write_data, on_written);
        return 1;
}

BlobChange *blob_change_abandon(BlobChange *c) {
        if (!c)
                return NULL;

        c->is_abandoned = true;
        if (blob_change_wants_data(c))
                submit(c, close_writer, on_settled);
        else if (!c->is_working)
                finish(c);
        return NULL;
}
