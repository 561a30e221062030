#include <openssl/evp.h>

#include "base/parse.h"
#include "base/text.h"
#include "net/base64url.h"
#include "net/bulk.h"
#include "net/proto-json.h"

typedef ProtobufCFieldDescriptor Field;

/* protobuf-c shows a map only as the list of entries that it is on the wire. */
static bool is_map(const Field *field) {
        const ProtobufCMessageDescriptor *entry = field->descriptor;

        return field->type == PROTOBUF_C_TYPE_MESSAGE && field->label == PROTOBUF_C_LABEL_REPEATED &&
               entry->n_fields == 2 && streq(entry->fields[0].name, "key") &&
               streq(entry->fields[1].name, "value");
}

static const void *member_at(const void *message, size_t offset) {
        return (const char *) message + offset;
}

static void write_literal(Buffer *out, const char *text) {
        buffer_append(out, bytes_from_string(text));
}

static void write_string(Buffer *out, const char *string) {
        _cleanup_buffer_ Buffer valid = {};
        Bytes text = bytes_from_string(strempty(string));
        size_t n_written = 0;

        if (!text_is_utf8(text)) {
                text_append_utf8(&valid, text);
                text = buffer_bytes(&valid);
        }

        write_literal(out, "\"");
        for (size_t i = 0; i < text.size; i++) {
                uint8_t c = text.data[i];

                if (c >= ' ' && c != '"' && c != '\\')
                        continue;
                buffer_append(out, BYTES(text.data + n_written, i - n_written));
                buffer_printf(out, c < ' ' ? "\\u%04x" : "\\%c", c);
                n_written = i + 1;
        }
        buffer_append(out, bytes_skip(text, n_written));
        write_literal(out, "\"");
}

static void write_base64(Buffer *out, Bytes bytes) {
        write_literal(out, "\"");

        uint8_t *room = buffer_reserve(out, (bytes.size + 2) / 3 * 4 + 1);

        out->size += EVP_EncodeBlock(room, bytes.data, (int) bytes.size);
        write_literal(out, "\"");
}

static void write_enum(Buffer *out, const ProtobufCEnumDescriptor *type, int number) {
        const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);

        if (value)
                write_string(out, value->name);
        else
                buffer_printf(out, "%d", number);
}

/* The @i-th in an array of such values. */
static void write_value(Buffer *out, const Field *field, const void *values, size_t i) {
        switch (field->type) {
        case PROTOBUF_C_TYPE_BOOL:
                return write_literal(out, ((const protobuf_c_boolean *) values)[i] ? "true" : "false");
        case PROTOBUF_C_TYPE_UINT32:
                return buffer_printf(out, "%" PRIu32, ((const uint32_t *) values)[i]);
        case PROTOBUF_C_TYPE_UINT64:
                return buffer_printf(out, "%" PRIu64, ((const uint64_t *) values)[i]);
        case PROTOBUF_C_TYPE_ENUM:
                return write_enum(out, field->descriptor, ((const int *) values)[i]);
        case PROTOBUF_C_TYPE_STRING:
                return write_string(out, ((char *const *) values)[i]);
        case PROTOBUF_C_TYPE_BYTES:
                return write_base64(out, proto_bytes(((const ProtobufCBinaryData *) values)[i]));
        case PROTOBUF_C_TYPE_MESSAGE:
                return proto_write_json(out, ((void *const *) values)[i]);
        default:
                abort();
        }
}

static void write_entry(Buffer *out, const ProtobufCMessage *entry) {
        const Field *key = entry->descriptor->fields, *value = key + 1;

        write_value(out, key, member_at(entry, key->offset), 0);
        write_literal(out, ":");
        write_value(out, value, member_at(entry, value->offset), 0);
}

static void write_list(Buffer *out, const Field *field, const void *values, size_t n) {
        bool has_keys = is_map(field);

        write_literal(out, has_keys ? "{" : "[");
        for (size_t i = 0; i < n; i++) {
                if (i > 0)
                        write_literal(out, ",");
                if (has_keys)
                        write_entry(out, ((void *const *) values)[i]);
                else
                        write_value(out, field, values, i);
        }
        write_literal(out, has_keys ? "}" : "]");
}

void proto_write_json(Buffer *out, const void *message) {
        if (!message)
                return write_literal(out, "null");

        const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *) message)->descriptor;
        const char *opening = "\"";

        write_literal(out, "{");
        for (const Field *field = type->fields; field < type->fields + type->n_fields; field++) {
                const void *member = member_at(message, field->offset);
                const void *quantifier = member_at(message, field->quantifier_offset);

                if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
                    *(const uint32_t *) quantifier != field->id)
                        continue;

                write_literal(out, EXCHANGE(opening, ",\""));
                write_literal(out, field->name);
                write_literal(out, "\":");
                if (field->label == PROTOBUF_C_LABEL_REPEATED)
                        write_list(out, field, *(void *const *) member, *(const size_t *) quantifier);
                else
                        write_value(out, field, member, 0);
        }
        write_literal(out, "}");
}

Json *proto_to_json(const void *message) {
        _cleanup_buffer_ Buffer text = {};
        Json *json = NULL;
        Error error;

        proto_write_json(&text, message);
        (void) json_parse(buffer_bytes(&text), &json, &error);
        return must(json);
}

static void put_varint(Buffer *encoded, uint64_t value) {
        uint8_t varint[VARINT_SIZE_MAX];

        buffer_append(encoded, BYTES(varint, varint_write(varint, value)));
}

static void put_number(Buffer *encoded, const Field *field, uint64_t value) {
        put_varint(encoded, field->id << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
        put_varint(encoded, value);
}

void proto_put_bytes(Buffer *encoded, unsigned number, Bytes value) {
        put_varint(encoded, number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
        put_varint(encoded, value.size);
        buffer_append(encoded, value);
}

static int refuse(const Field *field, const char *expected, Error *error) {
        return error_set(error, ERROR_INVALID_ARGUMENT, "%s takes %s.", field->name, expected);
}

static int put_base64(Buffer *encoded, const Field *field, const char *text, Error *error) {
        size_t size = strlen(text), n_digits = strcspn(text, "=-_"), n_padding = size - n_digits;
        _cleanup_free_ char *digits = xstrndup(text, n_digits);
        _cleanup_buffer_ Buffer raw = {};

        if (size % 4 != 0 || n_padding > 2 || strspn(text + n_digits, "=") != n_padding ||
            base64url_decode(digits, &raw) < 0)
                return refuse(field, "padded base64", error);

        proto_put_bytes(encoded, field->id, buffer_bytes(&raw));
        return 0;
}

static int put_scalar(Buffer *encoded, const Field *field, const char *text, Error *error) {
        uint64_t number, max = field->type == PROTOBUF_C_TYPE_UINT32 ? UINT32_MAX : INT64_MAX;
        const ProtobufCEnumValue *choice;
        bool flag;

        switch (field->type) {
        case PROTOBUF_C_TYPE_BOOL:
                if (parse_bool(text, &flag) < 0)
                        return refuse(field, "true or false", error);
                put_number(encoded, field, flag);
                return 0;
        case PROTOBUF_C_TYPE_UINT32:
        case PROTOBUF_C_TYPE_UINT64:
                if (parse_unsigned(text, 0, max, &number) < 0)
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "%s takes a whole number from 0 to %" PRIu64 ".", field->name, max);
                put_number(encoded, field, number);
                return 0;
        case PROTOBUF_C_TYPE_ENUM:
                if (!(choice = protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, text)))
                        return refuse(field, "the name of one of its values", error);
                put_number(encoded, field, choice->value);
                return 0;
        case PROTOBUF_C_TYPE_STRING:
                if (!text_is_utf8(bytes_from_string(text)))
                        return refuse(field, "UTF-8", error);
                proto_put_bytes(encoded, field->id, bytes_from_string(text));
                return 0;
        case PROTOBUF_C_TYPE_BYTES:
                return put_base64(encoded, field, text, error);
        default:
                return refuse(field, is_map(field) ? "keys, each after a dot" : "an object", error);
        }
}

static int put_value(Buffer *encoded, const Field *field, Json *value, Error *error) {
        _cleanup_buffer_ Buffer inner = {};

        if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
                if (proto_put_json(&inner, field->descriptor, value, error) < 0)
                        return -EINVAL;
                proto_put_bytes(encoded, field->id, buffer_bytes(&inner));
                return 0;
        }

        const char *text = strempty(json_object_get_string(value));

        if (json_object_is_type(value, json_type_string)) {
                if (strlen(text) != (size_t) json_object_get_string_len(value))
                        return refuse(field, "no NUL", error);
        } else if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES)
                return refuse(field, "a string", error);
        return put_scalar(encoded, field, text, error);
}

/* Its value is @text, or else @value. */
static int put_entry(Buffer *encoded, const Field *map, const char *key, const char *text, Json *value,
                     Error *error) {
        const Field *parts = ((const ProtobufCMessageDescriptor *) map->descriptor)->fields;
        _cleanup_buffer_ Buffer entry = {};

        if (put_scalar(&entry, parts, key, error) < 0 ||
            (text ? put_scalar(&entry, parts + 1, text, error) :
                    put_value(&entry, parts + 1, value, error)) < 0)
                return -EINVAL;

        proto_put_bytes(encoded, map->id, buffer_bytes(&entry));
        return 0;
}

static int put_member(Buffer *encoded, const Field *field, Json *member, Error *error) {
        if (field->label != PROTOBUF_C_LABEL_REPEATED)
                return put_value(encoded, field, member, error);
        if (!json_object_is_type(member, is_map(field) ? json_type_object : json_type_array))
                return refuse(field, is_map(field) ? "an object" : "an array", error);

        for (size_t i = 0; i < json_length(member); i++)
                if (put_value(encoded, field, json_at(member, i), error) < 0)
                        return -EINVAL;
        if (is_map(field)) {
                json_object_object_foreach(member, key, value)
                        if (put_entry(encoded, field, key, NULL, value, error) < 0)
                                return -EINVAL;
        }
        return 0;
}

static const Field *find_field(const ProtobufCMessageDescriptor *type, const char *name, Error *error) {
        const Field *field = protobuf_c_message_descriptor_get_field_by_name(type, name);
        _cleanup_buffer_ Buffer names = {};

        if (field)
                return field;

        for (size_t i = 0; i < type->n_fields; i++)
                buffer_printf(&names, "%s%s", i > 0 ? ", " : "", type->fields[i].name);
        (void) error_set(error, ERROR_INVALID_ARGUMENT, "There is no field \"%.64s\". This takes: %s.", name,
                         names.size > 0 ? buffer_string(&names) : "nothing");
        return NULL;
}

int proto_put_json(Buffer *encoded, const ProtobufCMessageDescriptor *type, Json *object, Error *error) {
        if (!json_object_is_type(object, json_type_object))
                return error_set(error, ERROR_INVALID_ARGUMENT, "%s is a JSON object.", type->short_name);

        json_object_object_foreach(object, name, member) {
                const Field *field = find_field(type, name, error);

                if (!field || (member && put_member(encoded, field, member, error) < 0))
                        return -EINVAL;
        }
        return 0;
}

int proto_put_text(Buffer *encoded, const ProtobufCMessageDescriptor *type, const char *name,
                   const char *text, Error *error) {
        const char *dot = strchrnul(name, '.');
        _cleanup_free_ char *field_name = xstrndup(name, dot - name);
        const Field *field = find_field(type, field_name, error);

        if (!field)
                return -EINVAL;
        if (*dot == '\0')
                return put_scalar(encoded, field, text, error);
        return is_map(field) ? put_entry(encoded, field, dot + 1, text, NULL, error) :
                               refuse(field, "no key after a dot", error);
}
