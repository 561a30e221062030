#pragma once

#include "base/json.h"
#include "base/proto.h"

/* Messages as JSON. A member has its field's name. Bytes are base64, an enum is its value's name, a map is
 * an object, and every integer is a number. It knows bool, uint32, uint64, string, bytes, enums, messages,
 * and maps whose keys are strings. */

/* Has every field, with null for an absent message, but of a oneof only the one that is set. */
void proto_write_json(Buffer *out, const void *message);
/* The same as a tree, which takes several times as long. */
Json *proto_to_json(const void *message);

/* These append fields to an encoded message, where a later field takes the place of an earlier one. */
/* null leaves a field out. An integer may be a string too. */
int proto_put_json(Buffer *encoded, const ProtobufCMessageDescriptor *type, Json *object, Error *error);
/* @name is a field's, or that of a map, a dot and a key. */
int proto_put_text(Buffer *encoded, const ProtobufCMessageDescriptor *type, const char *name,
                   const char *text, Error *error);
void proto_put_bytes(Buffer *encoded, unsigned number, Bytes value);
