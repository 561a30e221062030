#include <dirent.h>
#include <inttypes.h>

#include "relay/blob-private.h"

/* More would hold up an account's own work. */
#define EXPIRING_MAX 2
/* The time of day may jump, and a timer would not. */
#define EXPIRY_CHECK_INTERVAL USEC_PER_MINUTE

struct Clearance {
        BlobTask task;
        Shelf *shelf;
        Error error;
        void (*on_done)(const Error *error, void *userdata);
        void *userdata;
        TAILQ_ENTRY(Clearance) link;
};

const Error blob_not_found = { ERROR_BLOB_NOT_FOUND,
                               "The account holds no such blob. It may have expired." };

Shelf *shelf_get(BlobStore *s, const char *account) {
        Shelf *shelf = INDEX_FIND(&s->shelves_by_account, account, Shelf, account);

        if (shelf)
                return shelf;

        shelf = new0(Shelf, 1);
        shelf->store = s;
        shelf->directory = xasprintf("%s/%s", s->directory, account);
        STRING_COPY(shelf->account, account);
        TAILQ_INIT(&shelf->lane.waiting);
        TAILQ_INIT(&shelf->blobs);
        TAILQ_INIT(&shelf->clearances);
        index_add(&s->shelves_by_account, shelf->account);
        TAILQ_INSERT_TAIL(&s->shelves, shelf, link);
        return shelf;
}

Blob *blob_get(Shelf *shelf, const char *sha256) {
        Blob *b = INDEX_FIND(&shelf->blobs_by_hash, sha256, Blob, file.sha256);

        if (b)
                return b;

        b = new0(Blob, 1);
        b->shelf = shelf;
        STRING_COPY(b->file.sha256, sha256);
        TAILQ_INIT(&b->changes);
        index_add(&shelf->blobs_by_hash, b->file.sha256);
        TAILQ_INSERT_TAIL(&shelf->blobs, b, shelf_link);
        shelf->n_blobs++;
        return b;
}

static void blob_free(Blob *b) {
        blob_set_file(b, &(BlobFile) {});
        index_remove(&b->shelf->blobs_by_hash, b->file.sha256);
        TAILQ_REMOVE(&b->shelf->blobs, b, shelf_link);
        b->shelf->n_blobs--;
        sd_event_source_disable_unref(b->patience);
        free(b);
}

static usec_t time_left(const Blob *b) {
        return usec_until(b->file.put_at + b->shelf->store->config->retention, clock_now(CLOCK_REALTIME));
}

static bool blob_is_live(const Blob *b) {
        return blob_file_exists(&b->file) && time_left(b) > 0;
}

static uint64_t charge_with(const Blob *b, uint64_t n_reserved) {
        return MAX(blob_file_exists(&b->file) ? b->file.size : 0, n_reserved) + b->n_lingering;
}

static void recharge(Blob *b) {
        uint64_t charge = charge_with(b, b->n_reserved);

        b->shelf->n_charged += charge - EXCHANGE(b->n_charged, charge);
}

void blob_set_file(Blob *b, const BlobFile *file) {
        BlobStore *s = b->shelf->store;
        bool existed = blob_file_exists(&b->file), exists = blob_file_exists(file);
        bool moves = existed != exists || file->put_at != b->file.put_at;

        if (existed && moves)
                TAILQ_REMOVE(&s->by_age, b, age_link);
        if (exists && moves)
                TAILQ_INSERT_TAIL(&s->by_age, b, age_link);
        if (!exists)
                EVP_MD_CTX_free(TAKE_PTR(b->held_hash));
        if (!exists && b->file.is_complete && b->n_readers > 0)
                b->n_lingering += b->file.size;

        s->n_files += exists - existed;
        s->n_bytes += file->n_held - b->file.n_held;
        b->file.size = file->size;
        b->file.n_held = file->n_held;
        b->file.is_complete = file->is_complete;
        b->file.put_at = file->put_at;
        recharge(b);
}

int blob_reserve(Blob *b, uint64_t size, Error *error) {
        const Shelf *shelf = b->shelf;
        uint64_t quota = shelf->store->config->quota, charge = charge_with(b, size);

        if (!blob_file_exists(&b->file) && b->n_reserved == 0 && shelf->n_blobs > BLOBS_PER_ACCOUNT_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "An account holds at most %d blobs and unfinished uploads. Delete some.",
                                 BLOBS_PER_ACCOUNT_MAX);
        if (charge > b->n_charged && (charge > quota || shelf->n_charged - b->n_charged > quota - charge))
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "The account's blobs and unfinished uploads may have %" PRIu64
                                 " bytes, and have %" PRIu64
                                 ". Delete some, or have BlobQuota= raised at the relay.",
                                 quota, shelf->n_charged);

        b->n_reserved = size;
        recharge(b);
        return 0;
}

void blob_unreserve(Blob *b) {
        b->n_reserved = 0;
        recharge(b);
}

static void on_expired(const BlobFile *file, bool is_new, const Error *error, void *userdata) {
        BlobStore *s = userdata;

        s->n_expiring--;
        s->n_expired++;
}

static Blob *oldest_at_rest(const BlobStore *s) {
        Blob *b;

        TAILQ_FOREACH(b, &s->by_age, age_link)
                if (TAILQ_EMPTY(&b->changes) && TAILQ_EMPTY(&b->shelf->clearances))
                        break;
        return b;
}

static int on_expiry(sd_event_source *source, usec_t now, void *userdata);

static void arm_expiry(BlobStore *s) {
        const Blob *b = s->n_expiring < EXPIRING_MAX ? oldest_at_rest(s) : NULL;

        if (!s->is_stopping)
                timer_arm(s->event, &s->expiry, b ? MIN(time_left(b), EXPIRY_CHECK_INTERVAL) : USEC_INFINITY,
                          on_expiry, s);
}

static int on_expiry(sd_event_source *source, usec_t now, void *userdata) {
        BlobStore *s = userdata;
        Blob *b;

        while (s->n_expiring < EXPIRING_MAX && (b = oldest_at_rest(s)) && !blob_is_live(b)) {
                BlobRequest request = { BLOB_DELETE, .on_done = on_expired, .userdata = s };

                STRING_COPY(request.sha256, b->file.sha256);
                s->n_expiring++;
                blob_change_start(s, b->shelf->account, &request, &(BlobChange *) { NULL });
        }

        arm_expiry(s);
        return 0;
}

void blob_store_reconfigured(BlobStore *s) {
        arm_expiry(s);
}

static void clear(BlobTask *task) {
        Clearance *c = container_of(task, Clearance, task);

        (void) blob_directory_remove(c->shelf->directory, &c->error);
}

static void clear_if_unused(Shelf *shelf) {
        if (shelf->n_transfers == 0 && !TAILQ_EMPTY(&shelf->clearances))
                blob_pool_submit(shelf->store->pool, &TAILQ_FIRST(&shelf->clearances)->task);
}

static void on_cleared(BlobTask *task) {
        _cleanup_free_ Clearance *c = container_of(task, Clearance, task);

        TAILQ_FOREACH_SAFE(b, &c->shelf->blobs, shelf_link)
                blob_free(b);
        c->shelf->has_directory = false;
        TAILQ_REMOVE(&c->shelf->clearances, c, link);
        clear_if_unused(c->shelf);
        c->on_done(c->error.code == ERROR_NONE ? NULL : &c->error, c->userdata);
}

void blob_store_remove_account(BlobStore *s, const char *account,
                               void (*on_done)(const Error *error, void *userdata), void *userdata) {
        Shelf *shelf = shelf_get(s, account);
        Clearance *c = new0(Clearance, 1);

        *c = (Clearance) {
                { clear, on_cleared, &shelf->lane }, shelf, .on_done = on_done, .userdata = userdata
        };
        TAILQ_INSERT_TAIL(&shelf->clearances, c, link);
        if (c == TAILQ_FIRST(&shelf->clearances))
                clear_if_unused(shelf);
}

int blob_store_admit(BlobStore *s, const char *account, Error *error) {
        const Shelf *shelf = shelf_get(s, account);

        if (s->config->quota == 0)
                return error_set(error, ERROR_UNIMPLEMENTED,
                                 "This relay keeps no blobs: it has BlobQuota=0.");
        if (!TAILQ_EMPTY(&shelf->clearances))
                return error_set(error, ERROR_TOO_MANY_REQUESTS,
                                 "An earlier account's blobs are being deleted. Try again in a moment.");
        if (shelf->n_transfers < BLOB_TRANSFERS_PER_ACCOUNT_MAX)
                return 0;

        return error_set(error, ERROR_TOO_MANY_REQUESTS,
                         "An account has at most %d blob transfers at a time. Wait for some.",
                         BLOB_TRANSFERS_PER_ACCOUNT_MAX);
}

size_t blob_store_count_transfers(BlobStore *s, const char *account) {
        return shelf_get(s, account)->n_transfers;
}

void blob_begin_transfer(Blob *b) {
        b->shelf->n_transfers++;
        b->shelf->store->n_transfers++;
}

void blob_end_transfer(Blob *b) {
        Shelf *shelf = b->shelf;

        if (b->n_readers == 0)
                b->n_lingering = 0;
        recharge(b);
        if (!blob_file_exists(&b->file) && b->n_readers == 0 && TAILQ_EMPTY(&b->changes))
                blob_free(b);

        shelf->n_transfers--;
        shelf->store->n_transfers--;
        clear_if_unused(shelf);
        arm_expiry(shelf->store);
}

const BlobFile *blob_store_find(BlobStore *s, const char *account, const char *sha256) {
        const Blob *b = INDEX_FIND(&shelf_get(s, account)->blobs_by_hash, sha256, Blob, file.sha256);

        return b && blob_is_live(b) ? &b->file : NULL;
}

static int compare_hashes(const void *a, const void *b) {
        return strcmp((*(const BlobFile *const *) a)->sha256, (*(const BlobFile *const *) b)->sha256);
}

const BlobFile **blob_store_list(BlobStore *s, const char *account, const char *after, uint64_t *ret_used) {
        const Shelf *shelf = shelf_get(s, account);
        const BlobFile **files = new0(const BlobFile *, shelf->n_blobs + 1);
        const Blob *b;
        size_t n = 0;

        TAILQ_FOREACH(b, &shelf->blobs, shelf_link)
                if (strcmp(b->file.sha256, after) > 0 && blob_is_live(b))
                        files[n++] = &b->file;

        qsort(files, n, sizeof(const BlobFile *), compare_hashes);
        *ret_used = shelf->n_charged;
        return files;
}

void blob_store_add_metrics(const BlobStore *s, Metrics *out) {
        static const ErrorCode reasons[] = { ERROR_BLOB_HASH_MISMATCH, ERROR_BLOB_UPLOAD_GAP,
                                             ERROR_LIMIT_EXCEEDED, ERROR_STORAGE_FULL, ERROR_INTERNAL };

        metrics_add(out, "blobs", s->n_files, "Blobs and unfinished uploads.");
        metrics_add(out, "blob_bytes", s->n_bytes, "Their bytes.");
        metrics_add(out, "blob_transfers", s->n_transfers, "Puts, reads and deletions under way.");
        metrics_add(out, "blob_received_bytes_total", s->n_bytes_received, "Bytes of puts.");
        metrics_add(out, "blob_sent_bytes_total", s->n_bytes_sent, "Bytes of reads.");
        metrics_add(out, "blobs_expired_total", s->n_expired,
                    "Blobs and unfinished uploads that have expired.");
        metrics_begin(out, "blob_failures_total", "Puts and deletions that have failed.");
        for (size_t i = 0; i < ELEMENTSOF(reasons); i++)
                metrics_sample(out, "reason", error_name(reasons[i]), s->n_failures[reasons[i]]);
}

static void add_file(const BlobFile *file, void *userdata) {
        blob_set_file(blob_get(userdata, file->sha256), file);
}

static int compare_ages(const void *a, const void *b) {
        usec_t x = (*(const Blob *const *) a)->file.put_at, y = (*(const Blob *const *) b)->file.put_at;

        return (x > y) - (x < y);
}

static void sort_by_age(BlobStore *s) {
        _cleanup_free_ Blob **blobs = new0(Blob *, s->n_files);
        size_t n = 0;
        Blob *b;

        TAILQ_FOREACH(b, &s->by_age, age_link)
                blobs[n++] = b;
        qsort(blobs, n, sizeof(Blob *), compare_ages);

        TAILQ_INIT(&s->by_age);
        for (size_t i = 0; i < n; i++)
                TAILQ_INSERT_TAIL(&s->by_age, blobs[i], age_link);
}

static int load(BlobStore *s, bool (*exists)(const char *account, void *userdata), void *userdata,
                Error *error) {
        DIR *listing = opendir(s->directory);
        int r = 0;

        if (!listing)
                return errno == ENOENT ? 0 :
                                         error_set_errno(error, errno, "Cannot read %s: %m", s->directory);

        for (struct dirent *entry; r >= 0 && (entry = readdir(listing));) {
                if (!name_is_valid(entry->d_name))
                        continue;

                Shelf *shelf = shelf_get(s, entry->d_name);

                /* Before anybody can make another account of that name. */
                if (!exists(shelf->account, userdata))
                        r = blob_directory_remove(shelf->directory, error);
                else if ((r = blob_directory_load(shelf->directory, add_file, shelf)) < 0)
                        (void) error_set_errno(error, r, "Cannot read %s: %m", shelf->directory);
        }

        closedir(listing);
        sort_by_age(s);
        return r;
}

DEFINE_CLEANUP(BlobStore *, blob_store_free)

int blob_store_open(sd_event *event, const char *state_directory, const BlobConfig *config,
                    bool (*exists)(const char *account, void *userdata), void *userdata, BlobStore **ret,
                    Error *error) {
        _cleanup_(blob_store_freep) BlobStore *s = new0(BlobStore, 1);

        *s = (BlobStore) { event, config, xasprintf("%s/blobs", state_directory) };
        TAILQ_INIT(&s->shelves);
        TAILQ_INIT(&s->by_age);

        int r = blob_pool_new(event, &s->pool);
        if (r < 0)
                return error_set_errno(error, r, "Cannot set up the threads for blobs: %m");
        if ((r = load(s, exists, userdata, error)) < 0)
                return r;

        arm_expiry(s);
        *ret = TAKE_PTR(s);
        return 0;
}

BlobStore *blob_store_free(BlobStore *s) {
        if (!s)
                return NULL;

        s->is_stopping = true;
        blob_pool_free(s->pool);
        TAILQ_FOREACH_SAFE(shelf, &s->shelves, link) {
                TAILQ_FOREACH_SAFE(b, &shelf->blobs, shelf_link)
                        blob_free(b);
                index_remove(&s->shelves_by_account, shelf->account);
                free(shelf->directory);
                free(shelf);
        }

        sd_event_source_disable_unref(s->expiry);
        free(s->directory);
        return mfree(s);
}
