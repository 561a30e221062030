#pragma once

#include "base/json.h"

/* Describes JSON once, for validation, for JSON Schema and for the manual. */
typedef enum FieldType {
        FIELD_STRING,
        /* Not negative. */
        FIELD_INTEGER,
        FIELD_NUMBER,
        FIELD_BOOLEAN,
        /* With the given members and no others. */
        FIELD_OBJECT,
        /* An object with any keys, and strings as values. */
        FIELD_MAP,
        FIELD_ANY,
} FieldType;

typedef struct Field Field;
struct Field {
        const char *name;
        FieldType type;
        const char *description;
        bool is_required, is_array;
        /* Of a string's bytes, or of a number. 0 is a generous default. */
        uint64_t max;
        /* Each ends with an empty entry. */
        const Field *members;
        const char *const *choices;
        /* nfltrctl sets it, so a model is not told of it. */
        bool is_internal;
};

const char *field_type_name(FieldType type);
Json *schema_describe(const Field *members);

/* Checks @object, and rewrites it where a client was sloppy but not ambiguous: null members go, and a value
 * sent as a string of JSON is decoded. */
int schema_check(const Field *members, Json *object, Error *error);
