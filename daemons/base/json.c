#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistr.h>

#include "base/json.h"
#include "base/text.h"

DEFINE_CLEANUP(struct json_tokener *, json_tokener_free)

static bool is_ascii(Bytes text) {
        for (size_t i = 0; (i += text_ascii_size(bytes_skip(text, i))) < text.size; i++)
                if (text.data[i] >= 0x80)
                        return false;
        return true;
}

static int refuse_at(Bytes text, size_t offset, const char *problem, Error *error) {
        size_t line = 1, column = 1;

        if (!memchr(text.data, '\n', text_trim(text).size))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Not valid JSON at byte %zu: %s.", offset,
                                 problem);

        for (size_t i = 0; i < MIN(offset, text.size); i++) {
                line += text.data[i] == '\n';
                column = text.data[i] == '\n' ? 1 : column + 1;
        }
        return error_set(error, ERROR_INVALID_ARGUMENT, "Not valid JSON at line %zu, column %zu: %s.", line,
                         column, problem);
}

int json_parse(Bytes whole, Json **ret, Error *error) {
        _cleanup_(json_tokener_freep) struct json_tokener *tokener =
                must(json_tokener_new_ex(JSON_DEPTH_MAX));

        Bytes text = text_trim(whole);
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
                return refuse_at(whole, end + (size_t) (text.data - whole.data),
                                 problem ? json_tokener_error_desc(problem) : "unexpected character", error);

        *ret = TAKE_PTR(value);
        return 0;
}

/* Of valid JSON. Leaves *@position at the string's closing quote, and returns whether it has a NUL. */
static bool skip_string(Bytes text, size_t *position) {
        bool has_nul = false;
        size_t i = *position + 1;

        for (; i < text.size && text.data[i] != '"'; i++)
                if (text.data[i] == '\\') {
                        has_nul |= text.size - i > 5 && memcmp(text.data + i, "\\u0000", 6) == 0;
                        i++;
                }
        *position = i;
        return has_nul;
}

/* Adds the key that is spelled @quoted to the set @keys, and returns whether it is new. */
static bool add_key(Json *keys, Bytes quoted) {
        _cleanup_json_ Json *key = NULL;
        Error ignored;

        if (!keys || json_parse(quoted, &key, &ignored) < 0 || !key ||
            json_object_object_get_ex(keys, json_object_get_string(key), NULL))
                return false;
        json_set(keys, json_object_get_string(key), NULL);
        return true;
}

static int check_keys(Bytes text, Error *error) {
        /* For each object that is open, its keys so far. */
        _cleanup_json_ Json *stack = json_new_array();
        size_t start = 0, end = 0;
        bool has_nul = false;

        for (size_t i = 0; i < text.size; i++) {
                size_t depth = json_length(stack);
                uint8_t c = text.data[i];

                if (c == '"') {
                        start = i;
                        has_nul = skip_string(text, &i);
                        end = i + 1;
                } else if (c == '/' || c == '\'')
                        return refuse_at(text, i, "unexpected character", error);
                else if (c == '{')
                        json_append(stack, json_new_object());
                else if (c == '}' && depth > 0)
                        (void) json_object_array_del_idx(stack, depth - 1, 1);
                else if (c == ':' && has_nul)
                        return refuse_at(text, start, "the key has a NUL in it", error);
                else if (c == ':' &&
                         !add_key(json_at(stack, depth - 1), BYTES(text.data + start, end - start)))
                        return refuse_at(text, start, "the object has this key already", error);
        }
        return 0;
}

int json_parse_exact(Bytes text, Json **ret, Error *error) {
        _cleanup_json_ Json *value = NULL;

        if (json_parse(text, &value, error) < 0 || check_keys(text, error) < 0)
                return -EINVAL;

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

        for (size_t i = 0; (i += text_ascii_size(bytes_skip(text, i))) < text.size; i++) {
                ucs4_t c;

                if ((text.data[i] & 0xc0) == 0x80)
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
