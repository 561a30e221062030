#pragma once

#include "blob.pb-c.h"
#include "blobs.h"
#include "net/crypto.h"
#include "relay/blob-store.h"

/* Judges what scripts hear of blobs. Calls overlap, so an answer binds the relay only if no call that could
 * undo it was under way. */

#define ACCOUNTS_MAX 2
#define OBJECTS_MAX 3
#define OBJECT_SIZE_MAX 1024

/* Both accounts put the same ones. */
typedef struct Object {
        uint8_t data[OBJECT_SIZE_MAX];
        size_t size;
        char name[KEY_HEX_SIZE];
} Object;

extern Object objects[OBJECTS_MAX];
extern const char *const account_names[ACCOUNTS_MAX];
extern BlobConfig blob_config;

typedef struct Traffic {
        unsigned n_begun, n_open;
        /* They have failed, but the relay may still be at them. */
        unsigned n_doubtful;
} Traffic;

/* What is known of one account's copy of an object. */
typedef struct Knowledge {
        /* The relay has promised to hold this many bytes, until then by its clock. */
        uint64_t n_promised;
        usec_t promised_until;
        bool is_promised_whole, may_exist;
        /* Of the calls that may add bytes, and those that may drop them. */
        Traffic puts, drops;
} Knowledge;

typedef struct Errand {
        enum {
                ERRAND_PUT,
                ERRAND_PROBE,
                ERRAND_GET,
                ERRAND_DELETE,
                ERRAND_LIST,
        } kind;
        unsigned account, object;
        /* Of a put or a read, which have come as far as @position. */
        size_t start, position, end;
        /* A put has a wrong byte, and may have no digest of its own that would show it. */
        bool is_corrupt, has_digest;

        /* The rest is the audit's. */
        Knowledge before[OBJECTS_MAX];
        bool was_quiet;
        unsigned serial;
} Errand;

void blob_audit_reset(void);
void errand_begin(Errand *errand);
void errand_check_data(Errand *errand, Bytes data);
void errand_check_list(const Errand *errand, const Blob__ListResponse *list);
/* A put or a probe that has succeeded has @blob. Nothing more of the call may reach the relay. */
void errand_end(const Errand *errand, const Blob__Blob *blob, const Error *error);
