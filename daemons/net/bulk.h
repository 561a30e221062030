#pragma once

#include "base/proto.h"

/* Framed messages whose only field is of type bytes and has a number below 16. protobuf-c would copy those
 * bytes each way. */

#define BULK_HEADROOM 16

/* Such fields in relay.proto and blob.proto. */
#define RELAY_FRAME_DATA 1
#define BLOB_GET_DATA 2
#define BLOB_PUT_DATA 4

#define VARINT_SIZE_MAX 10

/* protobuf-c does not export its own. Returns the size. */
size_t varint_write(uint8_t *out, uint64_t value);

/* Gives an empty buffer room for @size bytes, and BULK_HEADROOM before them. */
uint8_t *bulk_reserve(Buffer *piece, size_t size);
/* Makes a frame of such a buffer where it is. */
void bulk_frame(Buffer *piece, unsigned field);
/* Returns how many bytes go before the field in the frame that @in starts with, 0 if more are needed to
 * tell, or -EBADMSG for any other kind of frame. */
int bulk_peek_head(Bytes in, size_t size_max, unsigned field, size_t *ret_size);
/* If @in starts with a whole frame of that kind, returns its size and a view of the field. Anything else
 * gives 0, and is for frame_take() to judge. */
size_t bulk_peek(Bytes in, size_t size_max, unsigned field, Bytes *ret);
