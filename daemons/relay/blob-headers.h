#pragma once

#include "relay/blob-store.h"

/* What requests for blobs say, as the store wants it. No I/O. Any header may be NULL. */

/* Sets request->sha256. */
int blob_parse_name(const char *name, BlobRequest *request, Error *error);
/* Sets the kind and the part of a request that has its name. */
int blob_parse_put(const char *content_range, const char *content_length, const char *content_digest,
                   BlobRequest *request, Error *error);
/* For a put that names its part. */
int blob_check_part(const BlobPart *part, Error *error);

/* Returns 1 with a range, 0 for the whole object, or -ERANGE. As HTTP asks, a header that is not understood,
 * which includes several ranges, gives the whole object. */
int blob_parse_range(const char *range, uint64_t size, uint64_t *ret_start, uint64_t *ret_end);

/* As Repr-Digest has it. */
char *blob_format_digest(const char *sha256);
