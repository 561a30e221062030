#pragma once

#include "blob.pb-c.h"
#include "nfltrctl/relay-access.h"

#define BLOB_METHOD(name) "/nfltr.blob.v1.Blobs/" name

/* Takes a hash as people paste it: in either case, and with "sha256:" before it. */
int blob_name_parse(const char *typed, char ret[static KEY_HEX_SIZE], Error *error);

/* How far a transfer has come, and whether to try it again. */
typedef struct Progress {
        uint64_t size, n_done;
        usec_t advanced_at, drawn_at, pause;
        bool is_shown;
} Progress;

/* The relay has answered, and this much is safe. */
void progress_advance(Progress *progress, uint64_t n_done);
/* Only on a terminal, and not at once. */
void progress_draw(Progress *progress, uint64_t n_shown);
/* Pauses and returns true, unless @error will not pass, the relay has never answered, or it has been too
 * long. */
bool progress_retry(Progress *progress, const Error *error);
void progress_done(Progress *progress);
