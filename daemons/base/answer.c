#include "base/answer.h"
#include "base/text.h"

Json *answer_result(Bytes answer) {
        Bytes text = text_trim(bytes_skip(answer, answer.size - MIN(answer.size, RESULT_SIZE_MAX)));

        Error ignored;

        if (text.size >= 3 && memcmp(text.data + text.size - 3, "```", 3) == 0)
                text = text_trim(bytes_head(text, text.size - 3));
        if (text.size == 0 || text.data[text.size - 1] != '}')
                return NULL;

        /* Only the brace that matches the last one starts a value that reaches the end. */
        bool is_in_string = false;
        for (size_t i = text.size, depth = 0; i > 0; i--) {
                uint8_t c = text.data[i - 1];
                size_t n_backslashes = 0;
                Json *result;

                while (c == '"' && n_backslashes + 1 < i && text.data[i - 2 - n_backslashes] == '\\')
                        n_backslashes++;
                if (c == '"' && n_backslashes % 2 == 0)
                        is_in_string = !is_in_string;
                else if (!is_in_string && c == '}')
                        depth++;
                else if (!is_in_string && c == '{' && --depth == 0)
                        return json_parse(bytes_skip(text, i - 1), &result, &ignored) < 0 ? NULL : result;
        }
        return NULL;
}

static bool is_empty(Json *value) {
        switch (json_object_get_type(value)) {
        case json_type_string:
                return text_trim(bytes_from_string(json_object_get_string(value))).size == 0;
        case json_type_array:
                return json_length(value) == 0;
        case json_type_object:
                return json_object_object_length(value) == 0;
        default:
                return !value;
        }
}

int result_validate(Json *result, Json *rules, Error *error) {
        Json *statuses = json_get(rules, "allowed_statuses"), *required = json_get(rules, "required_fields");
        Json *non_empty = json_get(rules, "non_empty_fields");
        bool has_status = json_length(statuses) == 0;

        if (!result && (json_get_bool(rules, "require_object") ||
                        json_length(statuses) + json_length(required) + json_length(non_empty) > 0))
                return error_set(error, ERROR_CONTRACT_VIOLATION,
                                 "The answer does not end in a JSON object.");

        for (size_t i = 0; i < json_length(required); i++)
                if (!json_object_object_get_ex(result, json_object_get_string(json_at(required, i)), NULL))
                        return error_set(error, ERROR_CONTRACT_VIOLATION, "The result lacks %s.",
                                         json_format(json_at(required, i)));

        for (size_t i = 0; i < json_length(non_empty); i++)
                if (is_empty(json_get(result, json_object_get_string(json_at(non_empty, i)))))
                        return error_set(error, ERROR_CONTRACT_VIOLATION,
                                         "The result's %s is missing or empty.",
                                         json_format(json_at(non_empty, i)));

        for (size_t i = 0; i < json_length(statuses); i++)
                has_status |= json_object_equal(json_get(result, "status"), json_at(statuses, i));
        if (!has_status)
                return error_set(error, ERROR_CONTRACT_VIOLATION, "The result's status is not one of %s.",
                                 json_format(statuses));
        return 0;
}
