#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "net/crypto.h"

/* An account's blobs are the files in its directory, and there is no other record of them:
 *
 *         SHA256                  complete and verified
 *         SHA256.SIZE.HELD.part   its first HELD bytes are verified parts
 *         SHA256.new              being written, and worth nothing after a crash
 *
 * Bytes are synced before the rename that makes them count. A file's time is that of the last put.
 * Everything here blocks, so once the relay serves, only its threads may call it. */

#define BLOB_SIZE_UNKNOWN UINT64_MAX

typedef struct BlobFile {
        char sha256[KEY_HEX_SIZE];
        uint64_t size, n_held;
        bool is_complete;
        usec_t put_at;
} BlobFile;

static inline bool blob_file_exists(const BlobFile *file) {
        return file->is_complete || file->n_held > 0;
}

char *blob_file_path(const char *directory, const BlobFile *file);
/* Fills in what the name tells. */
int blob_file_parse_name(const char *name, BlobFile *ret);
/* Visits at most one file for each hash, and deletes what a crash has left. */
int blob_directory_load(const char *directory, void (*visit)(const BlobFile *file, void *userdata),
                        void *userdata);
int blob_directory_remove(const char *directory, Error *error);
int blob_file_touch(const char *directory, BlobFile *file, Error *error);
int blob_file_remove(const char *directory, const BlobFile *file, Error *error);

/* What one put brings: the bytes from @start to @end of an object of @size bytes. The last two are unknown
 * together, and only for a whole object. */
typedef struct BlobPart {
        uint64_t start, end, size;
        enum {
                DIGEST_NONE,
                DIGEST_OF_PART,
                /* Of the object's bytes before @end. */
                DIGEST_RUNNING,
        } digest_kind;
        Key digest;
} BlobPart;

typedef struct BlobWriter {
        const char *directory;
        BlobPart part;
        /* The offset of the part's next byte. */
        uint64_t position;

        /* These are set for each turn at the blob, and the next two are updated as the disk changes. */
        BlobFile file;
        /* Has seen the bytes that are held. If it is NULL, they are read again. */
        EVP_MD_CTX **held_hash;
        /* It starts a new file, which takes the place of any old one once it is verified. */
        bool is_fresh;
        bool needs_directory;
        uint64_t keep_free;

        /* The rest is blob-disk.c's. */
        int fd;
        EVP_MD_CTX *hash, *part_hash;
        uint64_t n_flushed;
} BlobWriter;

/* Bytes that are held already are only checked. */
int blob_writer_write(BlobWriter *writer, Bytes data, Error *error);
/* Verifies and syncs. An upload whose whole does not have its hash is deleted. */
int blob_writer_commit(BlobWriter *writer, Error *error);
/* Takes back what has not been committed. */
void blob_writer_close(BlobWriter *writer);
/* For one that is closed. It does not block. */
void blob_writer_done(BlobWriter *writer);
