#pragma once

#include "base/metrics.h"
#include "relay/blob-disk.h"

/* Every account's blobs: what is held, quotas, expiry, and whose turn it is to change one. All that is in
 * memory, and the disk is left to threads. Accounts share no file and no index, so that neither an answer
 * nor its time tells one of another's blobs. */
typedef struct BlobStore BlobStore;

#define BLOB_PART_SIZE_MAX (64 * MIB)
#define BLOBS_PER_ACCOUNT_MAX 10000
#define BLOB_TRANSFERS_PER_ACCOUNT_MAX 256

typedef struct BlobConfig {
        /* A quota of 0 turns blobs off. */
        uint64_t size_max, quota, keep_free;
        usec_t retention, stall_timeout;
} BlobConfig;

#define BLOB_CONFIG_DEFAULT                             \
        ((BlobConfig) { .size_max = 1024 * MIB,         \
                        .quota = 8192 * (uint64_t) MIB, \
                        .keep_free = 1024 * MIB,        \
                        .retention = 7 * USEC_PER_DAY,  \
                        .stall_timeout = USEC_PER_MINUTE })

/* @config must last, and may change. The blobs of an account that @exists denies are deleted. */
int blob_store_open(sd_event *event, const char *state_directory, const BlobConfig *config,
                    bool (*exists)(const char *account, void *userdata), void *userdata, BlobStore **ret,
                    Error *error);
/* Every change and reader must have been given up. */
BlobStore *blob_store_free(BlobStore *store);
void blob_store_reconfigured(BlobStore *store);
void blob_store_add_metrics(const BlobStore *store, Metrics *metrics);

/* Waits for the account's changes and readers to end, and then deletes all that it has. */
void blob_store_remove_account(BlobStore *store, const char *account,
                               void (*on_done)(const Error *error, void *userdata), void *userdata);

/* Before each change or reader. An account may have only so many. */
int blob_store_admit(BlobStore *store, const char *account, Error *error);

size_t blob_store_count_transfers(BlobStore *store, const char *account);

/* These leave out what has expired. The results are valid until the loop runs again. */
const BlobFile *blob_store_find(BlobStore *store, const char *account, const char *sha256);
/* By hash, and ended by NULL. Free the array. */
const BlobFile **blob_store_list(BlobStore *store, const char *account, const char *after,
                                 uint64_t *ret_used);

/* The changes of one blob take turns. A put that sends nothing for a moment lets others go first. */
typedef struct BlobChange BlobChange;

typedef struct BlobRequest {
        enum {
                BLOB_PUT,
                /* Takes only the part's size. */
                BLOB_PROBE,
                BLOB_DELETE,
        } kind;
        char sha256[KEY_HEX_SIZE];
        BlobPart part;

        /* blob_change_wants_data() has become true. */
        void (*on_ready)(void *userdata);
        /* The change is gone. @file tells what is held of an object of that size, even after an error. */
        void (*on_done)(const BlobFile *file, bool is_new, const Error *error, void *userdata);
        void *userdata;
} BlobRequest;

/* Sets *@ret, and may then call either handler before it returns. */
void blob_change_start(BlobStore *store, const char *account, const BlobRequest *request, BlobChange **ret);
bool blob_change_wants_data(const BlobChange *change);
/* Its client has sent something. */
void blob_change_note_progress(BlobChange *change);
/* For one that wants data. Returns 1 if it has taken all of it, and 0 if it waits for more.
 * After a failure the caller abandons the change. */
int blob_change_offer(BlobChange *change, Buffer *data, bool is_last, Error *error);
/* Its handlers hear nothing more. */
BlobChange *blob_change_abandon(BlobChange *change);

/* A blob that is deleted or expires can still be read to its end, and counts against the quota until then.
 */
typedef struct BlobReader BlobReader;

/* For a complete blob that blob_store_find() has just given. */
BlobReader *blob_reader_new(const BlobFile *file, uint64_t start, uint64_t end,
                            void (*on_ready)(void *userdata), void *userdata);
BlobReader *blob_reader_free(BlobReader *reader);
/* Returns 1 with the next piece, which is empty at the end, or 0 if on_ready will tell when to ask again.
 * It has room for bulk_frame(). */
int blob_reader_next(BlobReader *reader, Buffer *ret, Error *error);

extern const Error blob_not_found;
