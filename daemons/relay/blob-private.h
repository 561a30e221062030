#pragma once

#include "base/index.h"
#include "base/names.h"
#include "relay/blob-pool.h"
#include "relay/blob-store.h"

typedef struct Shelf Shelf;
typedef struct Clearance Clearance;

/* It lasts while it has a file, a change or a reader. */
typedef struct Blob {
        BlobFile file;
        Shelf *shelf;
        /* The first change's, as is the next. */
        EVP_MD_CTX *held_hash;
        /* The size of the object that is being put. */
        uint64_t n_reserved;
        /* Of deleted files that are still being read. */
        uint64_t n_lingering;
        uint64_t n_charged;
        size_t n_readers;

        TAILQ_HEAD(, BlobChange) changes;
        sd_event_source *patience;
        TAILQ_ENTRY(Blob) shelf_link, age_link;
} Blob;

/* One account's blobs. */
struct Shelf {
        BlobStore *store;
        char account[NAME_SIZE];
        char *directory;
        bool has_directory;
        BlobLane lane;

        Index blobs_by_hash;
        TAILQ_HEAD(, Blob) blobs;
        size_t n_blobs, n_transfers;
        uint64_t n_charged;

        /* While there is one, the account is being removed. */
        TAILQ_HEAD(, Clearance) clearances;
        TAILQ_ENTRY(Shelf) link;
};

struct BlobStore {
        sd_event *event;
        const BlobConfig *config;
        char *directory;
        BlobPool *pool;
        Index shelves_by_account;
        TAILQ_HEAD(, Shelf) shelves;

        /* Those that have a file, by the time of their last put. */
        TAILQ_HEAD(, Blob) by_age;
        sd_event_source *expiry;
        size_t n_expiring;
        bool is_stopping;

        uint64_t n_files, n_bytes, n_transfers, n_bytes_received, n_bytes_sent, n_expired;
        uint64_t n_failures[N_ERROR_CODES];
};

/* These make what is not there. */
Shelf *shelf_get(BlobStore *store, const char *account);
Blob *blob_get(Shelf *shelf, const char *sha256);

/* The disk has changed. */
void blob_set_file(Blob *blob, const BlobFile *file);
/* Fails if the account has no room for it. */
int blob_reserve(Blob *blob, uint64_t size, Error *error);
void blob_unreserve(Blob *blob);
/* For each change and reader. The second may free @blob. */
void blob_begin_transfer(Blob *blob);
void blob_end_transfer(Blob *blob);
