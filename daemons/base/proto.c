#include <endian.h>

#include "base/proto.h"

bool proto_copy(void *target, size_t size, ProtobufCBinaryData field) {
        if (field.len != size)
                return false;

        memcpy(target, field.data, size);
        return true;
}

static void *budget_alloc(void *userdata, size_t size) {
        size_t *budget = userdata, cost = size + 16;

        if (cost > *budget)
                return NULL;

        *budget -= cost;
        return malloc(size);
}

static void budget_free(void *userdata, void *pointer) {
        free(pointer);
}

/* Tries @m and every message inside it, until one passes. */
static bool any_message(ProtobufCMessage *m, bool (*test)(ProtobufCMessage *m)) {
        if (test(m))
                return true;

        for (unsigned i = 0; i < m->descriptor->n_fields; i++) {
                const ProtobufCFieldDescriptor *field = &m->descriptor->fields[i];
                const void *member = (const char *) m + field->offset;
                const void *quantifier = (const char *) m + field->quantifier_offset;

                if (field->type != PROTOBUF_C_TYPE_MESSAGE ||
                    ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
                     *(const uint32_t *) quantifier != field->id))
                        continue;

                bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
                ProtobufCMessage *const *inner = is_list ? *(ProtobufCMessage * *const *) member : member;

                for (size_t n = is_list ? *(const size_t *) quantifier : !!*inner; n > 0; n--)
                        if (any_message(inner[n - 1], test))
                                return true;
        }
        return false;
}

/* protobuf-c keeps a field with the number 0 if its tag is padded, and then rejects its own encoding of it.
 */
static bool has_field_zero(ProtobufCMessage *m) {
        for (unsigned i = 0; i < m->n_unknown_fields; i++)
                if (m->unknown_fields[i].tag == 0)
                        return true;
        return false;
}

static bool drop_unknown_fields(ProtobufCMessage *m) {
        while (m->n_unknown_fields > 0)
                free(m->unknown_fields[--m->n_unknown_fields].data);
        m->unknown_fields = mfree(m->unknown_fields);
        return false;
}

void proto_drop_unknown_fields(void *message) {
        (void) any_message(message, drop_unknown_fields);
}

void *proto_unpack(const ProtobufCMessageDescriptor *descriptor, Bytes encoded) {
        /* Many tiny fields take about 30 times their encoded size. Our largest lists fit in the cap. */
        size_t budget = encoded.size + MIN(64 * encoded.size, 32 * MIB) + 4 * KIB;
        ProtobufCAllocator allocator = { budget_alloc, budget_free, &budget };
        ProtobufCMessage *message =
                protobuf_c_message_unpack(descriptor, &allocator, encoded.size, encoded.data);

        return message && any_message(message, has_field_zero) ? proto_free(message) : message;
}

void *proto_duplicate(const void *message) {
        _cleanup_buffer_ Buffer encoded = {};

        proto_pack(&encoded, message);
        return must(protobuf_c_message_unpack(((const ProtobufCMessage *) message)->descriptor, NULL,
                                              encoded.size, encoded.memory));
}

bool proto_equal(const void *a, const void *b) {
        _cleanup_buffer_ Buffer x = {}, y = {};

        proto_pack(&x, a);
        proto_pack(&y, b);
        return x.size == y.size && memcmp(x.memory, y.memory, x.size) == 0;
}

void *proto_free(void *message) {
        protobuf_c_message_free_unpacked(message, NULL);
        return NULL;
}

void proto_pack(Buffer *out, const void *message) {
        uint8_t *room = buffer_reserve(out, protobuf_c_message_get_packed_size(message));

        out->size += protobuf_c_message_pack(message, room);
}

void frame_pack(Buffer *out, const void *message) {
        size_t size = protobuf_c_message_get_packed_size(message);
        uint8_t *room = buffer_reserve(out, FRAME_PREFIX_SIZE + size);
        uint32_t length = htobe32(size);

        room[0] = 0;
        memcpy(room + 1, &length, sizeof(length));
        out->size += FRAME_PREFIX_SIZE + protobuf_c_message_pack(message, room + FRAME_PREFIX_SIZE);
}

int frame_peek(Bytes in, size_t size_max, Bytes *ret_payload) {
        uint32_t length;

        if (in.size < FRAME_PREFIX_SIZE)
                return 0;
        if (in.data[0] != 0)
                return -EBADMSG;

        memcpy(&length, in.data + 1, sizeof(length));
        length = be32toh(length);
        if (length > size_max)
                return -EMSGSIZE;
        if (in.size - FRAME_PREFIX_SIZE < length)
                return 0;

        *ret_payload = BYTES(in.data + FRAME_PREFIX_SIZE, length);
        return 1;
}

int frame_take(Buffer *in, size_t size_max, const ProtobufCMessageDescriptor *descriptor,
               void *ret_message) {
        Bytes payload;

        int r = frame_peek(buffer_bytes(in), size_max, &payload);
        if (r <= 0)
                return r;

        void *message = proto_unpack(descriptor, payload);
        if (!message)
                return -EBADMSG;

        buffer_consume(in, FRAME_PREFIX_SIZE + payload.size);
        *(void **) ret_message = message;
        return 1;
}
