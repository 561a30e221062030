#include <inttypes.h>

#include "base/schema.h"

#define STRING_SIZE_DEFAULT 1000
#define NUMBER_MAX_DEFAULT (UINT64_C(1) << 53)
#define ITEMS_MAX 1000

const char *field_type_name(FieldType type) {
        static const char *const names[] = {
                [FIELD_STRING] = "string",   [FIELD_INTEGER] = "integer", [FIELD_NUMBER] = "number",
                [FIELD_BOOLEAN] = "boolean", [FIELD_OBJECT] = "object",   [FIELD_MAP] = "object",
                [FIELD_ANY] = "any",
        };

        return names[type];
}

static Json *describe_value(const Field *field) {
        if (field->type == FIELD_OBJECT)
                return schema_describe(field->members);

        Json *schema = json_new_object();

        json_set_string(schema, "type", field_type_name(field->type));
        if (field->type == FIELD_MAP)
                json_set_string(json_set(schema, "additionalProperties", json_new_object()), "type",
                                "string");
        if (field->type == FIELD_INTEGER && field->max > 0)
                json_set_unsigned(schema, "maximum", field->max);
        if (field->choices)
                json_set(schema, "enum", json_new_strings((char *const *) field->choices));
        return schema;
}

Json *schema_describe(const Field *members) {
        Json *schema = json_new_object(), *required = json_new_array();

        json_set_string(schema, "type", "object");
        Json *properties = json_set(schema, "properties", json_new_object());
        json_set(schema, "required", required);
        json_set_bool(schema, "additionalProperties", false);

        for (const Field *field = members; field->name; field++) {
                if (field->is_internal)
                        continue;

                Json *property = describe_value(field);

                if (field->is_array) {
                        Json *items = EXCHANGE(property, json_new_object());

                        json_set_string(property, "type", "array");
                        json_set(property, "items", items);
                }
                json_set_string(property, "description", field->description);
                json_set(properties, field->name, property);
                if (field->is_required)
                        json_append(required, json_new_text(bytes_from_string(field->name)));
        }
        return schema;
}

static int check_object(const Field *members, Json *object, const char *path, Error *error);

static int wrong_type(const char *path, const char *expected, Error *error) {
        return error_set(error, ERROR_INVALID_ARGUMENT, "%s must be %s.", path, expected);
}

static int check_string(const Field *field, Json *value, const char *path, Error *error) {
        size_t size = json_object_get_string_len(value), max = field->max ?: STRING_SIZE_DEFAULT;

        if (!json_object_is_type(value, json_type_string) || strlen(json_object_get_string(value)) != size)
                return wrong_type(path, "a string without NUL characters", error);
        if (size > max)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "%s has %zu bytes; the limit is %zu.", path,
                                 size, max);

        if (field->choices &&
            !strv_contains((char *const *) field->choices, json_object_get_string(value))) {
                _cleanup_free_ char *choices = strv_join((char *const *) field->choices, " or ");

                return wrong_type(path, choices, error);
        }
        return 0;
}

static int check_number(const Field *field, Json *value, const char *path, Error *error) {
        bool is_numeric =
                json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
        uint64_t max = field->max ?: NUMBER_MAX_DEFAULT;
        double number = json_object_get_double(value);

        if (is_numeric && number >= 0 && number <= (double) max &&
            (field->type == FIELD_NUMBER || number == (double) (uint64_t) number))
                return 0;
        return error_set(error, ERROR_INVALID_ARGUMENT, "%s must be a %snumber from 0 to %" PRIu64 ".", path,
                         field->type == FIELD_INTEGER ? "whole " : "", max);
}

static int check_map(const Field *field, Json *map, const char *path, Error *error) {
        if (!json_object_is_type(map, json_type_object) || json_object_object_length(map) > ITEMS_MAX)
                return wrong_type(path, "an object of at most 1000 strings", error);

        json_object_object_foreach(map, key, value) {
                _cleanup_free_ char *inner = xasprintf("%s.%s", path, key);

                int r = check_string(field, value, inner, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int check_value(const Field *field, Json *value, const char *path, Error *error) {
        switch (field->type) {
        case FIELD_STRING:
                return check_string(field, value, path, error);
        case FIELD_INTEGER:
        case FIELD_NUMBER:
                return check_number(field, value, path, error);
        case FIELD_BOOLEAN:
                return json_object_is_type(value, json_type_boolean) ?
                               0 :
                               wrong_type(path, "true or false", error);
        case FIELD_OBJECT:
                return check_object(field->members, value, path, error);
        case FIELD_MAP:
                return check_map(field, value, path, error);
        default:
                return 0;
        }
}

static int check_member(const Field *field, Json *object, const char *path, Error *error) {
        Json *value = json_get(object, field->name), *decoded;

        if (json_object_is_type(value, json_type_string) &&
            (field->is_array || field->type != FIELD_STRING) &&
            json_parse(json_get_bytes(object, field->name), &decoded, error) >= 0)
                value = json_set(object, field->name, decoded);

        if (!value) {
                json_object_object_del(object, field->name);
                return field->is_required ?
                               error_set(error, ERROR_INVALID_ARGUMENT, "%s is missing.", path) :
                               0;
        }
        if (!field->is_array)
                return check_value(field, value, path, error);
        if (!json_object_is_type(value, json_type_array) || json_length(value) > ITEMS_MAX)
                return wrong_type(path, "an array of at most 1000 items", error);

        int r = 0;
        for (size_t i = 0; i < json_length(value) && r >= 0; i++) {
                _cleanup_free_ char *inner = xasprintf("%s[%zu]", path, i);

                r = check_value(field, json_at(value, i), inner, error);
        }
        return r;
}

static int check_keys(const Field *members, Json *object, const char *prefix, Error *error) {
        _cleanup_strv_ char **known = NULL;

        for (const Field *field = members; field->name; field++)
                strv_add(&known, field->name);

        json_object_object_foreach(object, key, value) {
                (void) value;
                if (strv_contains(known, key))
                        continue;

                _cleanup_free_ char *list = strv_join(known, ", ");
                return error_set(error, ERROR_INVALID_ARGUMENT, "Unknown key %s%.100s. The keys are: %s.",
                                 prefix, key, known ? list : "none");
        }
        return 0;
}

static int check_object(const Field *members, Json *object, const char *path, Error *error) {
        _cleanup_free_ char *prefix = xasprintf("%s%s", strempty(path), path ? "." : "");

        if (!json_object_is_type(object, json_type_object))
                return wrong_type(path ?: "The arguments", "an object", error);

        int r = check_keys(members, object, prefix, error);
        for (const Field *field = members; field->name && r >= 0; field++) {
                _cleanup_free_ char *inner = xasprintf("%s%s", prefix, field->name);

                r = check_member(field, object, inner, error);
        }
        return r;
}

int schema_check(const Field *members, Json *object, Error *error) {
        return check_object(members, object, NULL, error);
}
