#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/bytes.h"

#define FRAME_PREFIX_SIZE 5

static inline Bytes proto_bytes(ProtobufCBinaryData field) {
        return BYTES(field.data ?: (uint8_t *) "", field.len);
}

static inline ProtobufCBinaryData proto_field(Bytes bytes) {
        return (ProtobufCBinaryData) { .len = bytes.size, .data = (uint8_t *) bytes.data };
}

/* Copies a field that must have exactly the size of @array. */
#define PROTO_COPY(array, field) proto_copy(array, sizeof(array), field)
bool proto_copy(void *target, size_t size, ProtobufCBinaryData field);

/* Returns NULL if @encoded is malformed or would take far more memory than its size. Strings are not
 * checked: validate them, or pass them through text_line(). An absent submessage is NULL. */
void *proto_unpack(const ProtobufCMessageDescriptor *descriptor, Bytes encoded);
void proto_drop_unknown_fields(void *message);
void *proto_duplicate(const void *message);
bool proto_equal(const void *a, const void *b);
void *proto_free(void *message);
static inline void proto_freep(void *pointer) {
        proto_free(*(void **) pointer);
}
#define _cleanup_proto_ _cleanup_(proto_freep)

void proto_pack(Buffer *out, const void *message);

/* gRPC's framing, which the channel, the spool and the FIFO share: a zero byte and a big-endian length. */
void frame_pack(Buffer *out, const void *message);
/* Returns 1 with a view into @in, 0 if more bytes are needed, or a negative errno. Consumes nothing: the
 * frame takes FRAME_PREFIX_SIZE + ret_payload->size bytes. */
int frame_peek(Bytes in, size_t size_max, Bytes *ret_payload);
/* Returns 1 and consumes a message, 0 if more bytes are needed, or a negative errno. */
int frame_take(Buffer *in, size_t size_max, const ProtobufCMessageDescriptor *descriptor, void *ret_message);
