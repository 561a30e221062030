#pragma once

#include <json-c/json.h>

#include "base/bytes.h"
#include "base/error.h"

#define JSON_DEPTH_MAX 256

typedef struct json_object Json;

DEFINE_CLEANUP(Json *, json_object_put)
#define _cleanup_json_ _cleanup_(json_object_putp)

/* Parses exactly one value, which must be UTF-8. JSON null gives NULL. */
int json_parse(Bytes text, Json **ret, Error *error);
/* The same, but refuses what it would otherwise drop in silence: a key that comes twice or has a NUL. */
int json_parse_exact(Bytes text, Json **ret, Error *error);
/* Compact, and valid for as long as @value is unchanged. */
const char *json_format(Json *value);
/* The same with all that is not printable escaped, which a D-Bus string needs and a terminal does too. */
char *json_format_for_bus(Json *value);

/* The getters coerce nothing: a member that is missing or of another type gives NULL, 0 or false.
 * @object may be NULL or no object. */
Json *json_get(Json *object, const char *key);
Json *json_get_typed(Json *object, const char *key, enum json_type type);
const char *json_get_string(Json *object, const char *key);
/* A string with any NULs in it. */
Bytes json_get_bytes(Json *object, const char *key);
uint64_t json_get_unsigned(Json *object, const char *key);
double json_get_double(Json *object, const char *key);
bool json_get_bool(Json *object, const char *key);
bool json_string_is(Json *object, const char *key, const char *value);
/* 0 unless @array is one. */
size_t json_length(Json *array);
#define json_at json_object_array_get_idx

Json *json_new_object(void);
Json *json_new_array(void);
/* Whatever is not UTF-8 becomes U+FFFD. */
Json *json_new_text(Bytes text);
Json *json_new_strings(char *const *strv);

/* These take over @value, and return it. */
Json *json_set(Json *object, const char *key, Json *value);
Json *json_append(Json *array, Json *value);
/* NULL and "" become null. */
void json_set_string(Json *object, const char *key, const char *value);
void json_set_unsigned(Json *object, const char *key, uint64_t value);
void json_set_double(Json *object, const char *key, double value);
void json_set_bool(Json *object, const char *key, bool value);

/* {"error": {code, message, retryable, retry_safe}} */
Json *json_new_error(const Error *error);
