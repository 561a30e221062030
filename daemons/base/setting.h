#pragma once

#include "base/error.h"

/* Stores @value, which is trimmed, in @field. On failure it returns what it expected; else NULL. */
typedef const char *(*SettingParser)(const char *value, void *field);

/* One key of a configuration file. A table of them ends with an empty entry. */
typedef struct Setting {
        const char *key;
        SettingParser parse;
        size_t offset;
        /* Set if nfltrctl has a command-line option for it. No @argument makes that a switch. */
        const char *option, *argument, *help;

        /* Instead of all that, for a heading [KEY ARGUMENT]: its keys, and where they go, or NULL to refuse
         * it. */
        const struct Setting *members;
        void *(*open)(const char *argument, void *config);
} Setting;

/* Finds a key, whatever its letter case. */
const Setting *setting_find(const Setting *table, const char *key);
int setting_apply(const Setting *setting, const char *value, void *config, Error *error);

const char *setting_parse_string(const char *value, void *field);
const char *setting_parse_path(const char *value, void *field);
const char *setting_parse_bool(const char *value, void *field);
const char *setting_parse_size(const char *value, void *field);
const char *setting_parse_duration(const char *value, void *field);
