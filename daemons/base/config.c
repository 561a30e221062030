#include <dirent.h>
#include <fnmatch.h>
#include <ini_configobj.h>

#include "base/config.h"
#include "base/fs.h"
#include "base/text.h"

#define CONFIG_SIZE_MAX MIB
#define ADDED_LINES 1

DEFINE_CLEANUP(struct ini_cfgobj *, ini_config_destroy)
DEFINE_CLEANUP(struct ini_cfgfile *, ini_config_file_destroy)

typedef struct Reader {
        const char *path, *daemon;
        const Setting *table;
        void *config;
        Error *error;
} Reader;

static int apply_key(Reader *r, struct ini_cfgobj *ini, const char *section, const char *key) {
        const Setting *setting = setting_find(r->table, key);
        struct value_obj *value;

        for (int which = INI_GET_FIRST_VALUE;
             ini_get_config_valueobj(section, key, ini, which, &value) == 0 && value;
             which = INI_GET_NEXT_VALUE) {
                uint32_t line = 0;

                (void) value_get_line(value, &line);
                line -= ADDED_LINES;
                if (!setting || !setting->parse)
                        return error_set(r->error, ERROR_INVALID_ARGUMENT,
                                         "%s:%u: there is no setting %s=. Correct or remove the line.",
                                         r->path, line, key);

                if (setting_apply(setting, strempty(ini_get_const_string_config_value(value, NULL)),
                                  r->config, r->error) < 0)
                        return error_set(r->error, ERROR_INVALID_ARGUMENT, "%s:%u: %s=: %s", r->path, line,
                                         setting->key, r->error->message);
        }
        return 0;
}

static bool appears_before(char **keys, char **key) {
        for (; keys < key; keys++)
                if (strcaseeq(*keys, *key))
                        return true;
        return false;
}

static int apply_section(const Reader *file, struct ini_cfgobj *ini, const char *section) {
        _cleanup_free_ char *word = xstrndup(section, strcspn(section, WHITESPACE));
        const Setting *heading = setting_find(file->table, word);
        Reader reader = *file, *r = &reader;
        int n = 0, result = 0;

        if (heading && heading->open) {
                r->table = heading->members;
                r->config = heading->open(section + strlen(word), file->config);
                if (!r->config)
                        return error_set(r->error, ERROR_INVALID_ARGUMENT,
                                         "%s: [%s] needs a valid pattern after %s.", r->path, section, word);
        } else if (!strcaseeq(section, r->daemon))
                return error_set(r->error, ERROR_INVALID_ARGUMENT,
                                 "%s: unknown heading [%s]. Use [%s] or none.", r->path, section, r->daemon);

        char **keys = ini_get_attribute_list(ini, section, &n, NULL);
        for (int i = 0; i < n && result >= 0; i++)
                if (!appears_before(keys, keys + i))
                        result = apply_key(r, ini, section, keys[i]);
        ini_free_attribute_list(keys);
        return result;
}

static int syntax_error(Reader *r, struct ini_cfgobj *ini) {
        char **messages = NULL;
        const char *place = NULL;

        /* The library gives the line only as part of "Error (5) on line 3: Equal sign is missing." */
        if (ini_config_get_errors(ini, &messages) == 0 && messages[0])
                place = strstr(messages[0], "line ");

        int result = error_set(
                r->error, ERROR_INVALID_ARGUMENT, "%s:%ld: expected Key=Value, a # comment or [%s].",
                r->path, place ? strtol(place + strlen("line "), NULL, 10) - ADDED_LINES : 0, r->daemon);
        ini_config_free_errors(messages);
        return result;
}

/* The library takes an indented comment for a key. */
static void append_unindented(Buffer *out, Bytes text) {
        for (size_t i = 0; i < text.size; i++)
                if (out->memory[out->size - 1] != '\n' || (text.data[i] != ' ' && text.data[i] != '\t'))
                        buffer_append(out, BYTES(text.data + i, 1));
}

static int load_file(Reader *r) {
        _cleanup_(ini_config_file_destroyp) struct ini_cfgfile *file = NULL;
        _cleanup_(ini_config_destroyp) struct ini_cfgobj *ini = NULL;
        _cleanup_buffer_ Buffer saved = {}, tidied = {}, text = {};
        int n = 0;

        int result = read_file(r->path, CONFIG_SIZE_MAX, &saved);
        if (result < 0)
                return result == -ENOENT ? 0 :
                                           error_set_errno(r->error, result, "Cannot read %s: %m", r->path);

        /* The library loses the first key of a file that starts without a heading. */
        buffer_printf(&text, "[%s]\n", r->daemon);
        config_append_tidied(&tidied, buffer_bytes(&saved));
        append_unindented(&text, buffer_bytes(&tidied));

        if (!text_is_utf8(buffer_bytes(&text)) || memchr(text.memory, '\0', text.size) ||
            ini_config_create(&ini) != 0 || ini_config_file_from_mem(text.memory, text.size, &file) != 0)
                return error_set(r->error, ERROR_INVALID_ARGUMENT, "%s is not UTF-8 text. Save it as UTF-8.",
                                 r->path);
        if (ini_config_parse(file, INI_STOP_ON_ANY, INI_MV1S_ALLOW | INI_MV2S_ALLOW | INI_MS_MERGE,
                             INI_PARSE_NOWRAP | INI_PARSE_NO_C_COMMENTS, ini) != 0)
                return syntax_error(r, ini);

        char **sections = ini_get_section_list(ini, &n, NULL);
        for (int i = 0; i < n && result >= 0; i++)
                result = apply_section(r, ini, sections[i]);
        ini_free_section_list(sections);
        return result;
}

static int is_drop_in(const struct dirent *entry) {
        return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

int config_load(const Layout *layout, const char *daemon, const Setting *table, void *config, Error *error) {
        _cleanup_free_ char *path = layout_config_path(layout, daemon), *directory = xasprintf("%s.d", path);
        _cleanup_free_ struct dirent **entries = NULL;
        Reader reader = { path, daemon, table, config, error };

        int n = scandir(directory, &entries, is_drop_in, alphasort);
        if (n < 0 && errno != ENOENT)
                return error_set_errno(error, errno, "Cannot read %s: %m", directory);

        int r = load_file(&reader);
        for (int i = 0; i < n; i++) {
                _cleanup_free_ char *drop_in = xasprintf("%s/%s", directory, entries[i]->d_name);

                reader.path = drop_in;
                if (r >= 0)
                        r = load_file(&reader);
                free(entries[i]);
        }
        return r;
}
