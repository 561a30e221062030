#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistr.h>

#include "base/json.h"
#include "base/text.h"

DEFINE_CLEANUP(struct json_tokener *, json_tokener_free)

static bool is_ascii(Bytes text) {
        uint8_t all = 0;

        for (size_t i = 0; i < text.size; i++)
                all |= text.data[i];
        return all < 0x80;
}

int json_parse(Bytes text, Json **ret, Error *error) {
        _cleanup_(json_tokener_freep) struct json_tokener *tokener =
                must(json_tokener_new_ex(JSON_DEPTH_MAX));

        text = text_trim(text);
        if (text.size > INT_MAX || !text_is_utf8(text))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Not valid JSON: the text is not UTF-8.");

        /* In json-c 0.18, strict mode takes every byte above 127 for a control character. */
        json_tokener_set_flags(tokener, is_ascii(text) ? JSON_TOKENER_STRICT : 0);
        _cleanup_json_ Json *value =
                json_tokener_parse_ex(tokener, (const char *) text.data, (int) text.size);
        size_t end = json_tokener_get_parse_end(tokener);

        /* A bare number or word ends only at a terminator. */
        if (json_tokener_get_error(tokener) == json_tokener_continue)
                value = json_tokener_parse_ex(tokener, "", 1);

        enum json_tokener_error problem = json_tokener_get_error(tokener);
        if (problem != json_tokener_success || end < text.size)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Not valid JSON at byte %zu: %s.", end,
                                 problem ? json_tokener_error_desc(problem) : "unexpected character");

        *ret = TAKE_PTR(value);
        return 0;
}

const char *json_format(Json *value) {
        int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;

        return must((char *) json_object_to_json_string_ext(value, flags));
}

char *json_format_for_bus(Json *value) {
        Bytes text = bytes_from_string(json_format(value));
        Buffer out = {};
        size_t copied = 0;

        for (size_t i = 0; i < text.size; i++) {
                ucs4_t c;

                if (text.data[i] < 0x7f || (text.data[i] & 0xc0) == 0x80)
                        continue;

                int n = u8_mbtouc(&c, text.data + i, text.size - i);
                if (text_is_printable(c))
                        continue;

                buffer_append(&out, BYTES(text.data + copied, i - copied));
                if (c > 0xffff)
                        buffer_printf(&out, "\\u%04x\\u%04x", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
                else
                        buffer_printf(&out, "\\u%04x", c);
                copied = i + n;
        }
        buffer_append(&out, bytes_skip(text, copied));
        return buffer_take_string(&out);
}

Json *json_get(Json *object, const char *key) {
        return json_object_object_get(object, key);
}

Json *json_get_typed(Json *object, const char *key, enum json_type type) {
        Json *value = json_get(object, key);

        return json_object_is_type(value, type) ? value : NULL;
}

const char *json_get_string(Json *object, const char *key) {
        return json_object_get_string(json_get_typed(object, key, json_type_string));
}

Bytes json_get_bytes(Json *object, const char *key) {
        Json *value = json_get_typed(object, key, json_type_string);

        return BYTES(strempty(json_object_get_string(value)), (size_t) json_object_get_string_len(value));
}

uint64_t json_get_unsigned(Json *object, const char *key) {
        double number = json_get_double(object, key);

        /* JSON does not tell 1000 from 1e3. */
        return number > 0 && number < 0x1p64 ? (uint64_t) number : 0;
}

double json_get_double(Json *object, const char *key) {
        Json *value =
                json_get_typed(object, key, json_type_double) ?: json_get_typed(object, key, json_type_int);
        double number = json_object_get_double(value);

        return isfinite(number) ? number : 0;
}

bool json_get_bool(Json *object, const char *key) {
        return json_object_get_boolean(json_get_typed(object, key, json_type_boolean));
}

bool json_string_is(Json *object, const char *key, const char *value) {
        const char *actual = json_get_string(object, key);

        return actual && streq(actual, value);
}

size_t json_length(Json *array) {
        return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

Json *json_new_object(void) {
        return must(json_object_new_object());
}

Json *json_new_array(void) {
        return must(json_object_new_array());
}

Json *json_new_text(Bytes text) {
        _cleanup_buffer_ Buffer valid = {};

        if (text.size == 0 || !text_is_utf8(text)) {
                text_append_utf8(&valid, text);
                text = buffer_bytes(&valid);
        }
        return must(json_object_new_string_len((const char *) text.data, (int) text.size));
}

Json *json_new_strings(char *const *strv) {
        Json *array = json_new_array();

        STRV_FOREACH(s, strv)
                json_append(array, json_new_text(bytes_from_string(*s)));
        return array;
}

Json *json_set(Json *object, const char *key, Json *value) {
        if (json_object_object_add(object, key, value) < 0)
                must(NULL);
        return value;
}

Json *json_append(Json *array, Json *value) {
        if (json_object_array_add(array, value) < 0)
                must(NULL);
        return value;
}

void json_set_string(Json *object, const char *key, const char *value) {
        json_set(object, key, isempty(value) ? NULL : json_new_text(bytes_from_string(value)));
}

void json_set_unsigned(Json *object, const char *key, uint64_t value) {
        json_set(object, key, must(json_object_new_uint64(value)));
}

void json_set_double(Json *object, const char *key, double value) {
        char digits[32];

        /* json-c's 17 digits would show 0.1 as 0.10000000000000001. */
        snprintf(digits, sizeof(digits), "%.12g", value);
        json_set(object, key, must(json_object_new_double_s(value, digits)));
}

void json_set_bool(Json *object, const char *key, bool value) {
        json_set(object, key, must(json_object_new_boolean(value)));
}

Json *json_new_error(const Error *error) {
        const ErrorInfo *info = error_info(error->code);
        Json *wrapper = json_new_object(), *object = json_set(wrapper, "error", json_new_object());

        json_set_string(object, "code", info->name);
        json_set_string(object, "message", error->message);
        json_set_bool(object, "retryable", info->flags & RETRYABLE);
        json_set_bool(object, "retry_safe", info->flags & RETRY_SAFE);
        return wrapper;
}
