#include "base/setting.h"
#include "base/parse.h"
#include "base/text.h"

const Setting *setting_find(const Setting *table, const char *key) {
        for (; table->key; table++)
                if (strcaseeq(table->key, key))
                        return table;
        return NULL;
}

static const char *hint_for(const char *value) {
        if (strstr(value, " #") || strstr(value, " ;"))
                return " A comment needs a line of its own.";
        return value[0] == '"' || value[0] == '\'' ? " Leave the quotes out." : "";
}

int setting_apply(const Setting *setting, const char *value, void *config, Error *error) {
        _cleanup_free_ char *trimmed = text_trimmed(value);
        const char *expected = "one line of UTF-8";

        if (text_is_utf8(bytes_from_string(trimmed)) && !strpbrk(trimmed, "\r\n"))
                expected = setting->parse(trimmed, (char *) config + setting->offset);

        /* The value may be a secret, so the message leaves it out. */
        return expected ? error_set(error, ERROR_INVALID_ARGUMENT, "expected %s.%s", expected,
                                    hint_for(trimmed)) :
                          0;
}

const char *setting_parse_string(const char *value, void *field) {
        string_replace(field, isempty(value) ? NULL : value);
        return NULL;
}

const char *setting_parse_path(const char *value, void *field) {
        return isempty(value) || value[0] == '/' ? setting_parse_string(value, field) : "an absolute path";
}

const char *setting_parse_bool(const char *value, void *field) {
        return parse_bool(value, field) < 0 ? "yes or no" : NULL;
}

const char *setting_parse_size(const char *value, void *field) {
        return parse_size(value, field) < 0 ? "a size such as 4G" : NULL;
}

const char *setting_parse_duration(const char *value, void *field) {
        usec_t duration;

        if (parse_duration(value, &duration) < 0 || duration == 0)
                return "a duration such as 30s or 10min";

        *(usec_t *) field = duration;
        return NULL;
}
