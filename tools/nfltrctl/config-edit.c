#include <ctype.h>
#include <grp.h>

#include "base/config.h"
#include "base/fs.h"
#include "base/network.h"
#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/config-edit.h"

int config_file_open(ConfigFile *file, const Layout *layout, const char *daemon, Error *error) {
        _cleanup_buffer_ Buffer text = {}, tidied = {};

        *file = (ConfigFile) { daemon, layout->scope, xstrdup(layout->config),
                               layout_config_path(layout, daemon) };

        int r = read_file(file->path, MIB, &text);
        if (r == -ENOENT) {
                strv_take(&file->lines, xasprintf("[%c%s]", toupper(daemon[0]), daemon + 1));
                return 0;
        }
        if (r < 0)
                return error_set_errno(error, r, "Cannot read %s: %m", file->path);

        file->original = xstrdup(buffer_string(&text));
        if (strlen(file->original) != text.size)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Cannot edit %s. Save it as UTF-8.",
                                 file->path);

        config_append_tidied(&tidied, buffer_bytes(&text));

        char *rest = (char *) buffer_string(&tidied);
        while (!isempty(rest))
                strv_add(&file->lines, strsep(&rest, "\n"));
        return 0;
}

void config_file_done(ConfigFile *file) {
        free(file->directory);
        free(file->path);
        free(file->original);
        strv_free(file->lines);
}

static char *value_in(const char *line, const char *key) {
        _cleanup_free_ char *value = NULL;
        char found[NAME_SIZE];

        return parse_pair(line, found, &value) >= 0 && strcaseeq(found, key) ? TAKE_PTR(value) : NULL;
}

char *config_file_get(const ConfigFile *file, const char *key) {
        char *value = NULL;

        for (size_t i = strv_length(file->lines); i > 0 && !value; i--)
                value = value_in(file->lines[i - 1], key);
        return value;
}

void config_file_remove(ConfigFile *file, const char *key) {
        _cleanup_strv_ char **old = TAKE_PTR(file->lines);

        STRV_FOREACH(line, old) {
                _cleanup_free_ char *value = value_in(*line, key);

                if (!value)
                        strv_add(&file->lines, *line);
        }
}

static bool starts_other_section(const ConfigFile *file, const char *line) {
        _cleanup_free_ char *trimmed = text_trimmed(line), *own = xasprintf("[%s]", file->daemon);

        return trimmed[0] == '[' && !strcaseeq(trimmed, own);
}

void config_file_add(ConfigFile *file, const char *key, const char *value) {
        char *line = xasprintf("%s=%s", key, value);
        bool is_past = false;

        /* It goes before the first other section, and the lines from there move down. */
        STRV_FOREACH(old, file->lines)
                if ((is_past = is_past || starts_other_section(file, *old)))
                        line = EXCHANGE(*old, line);
        strv_take(&file->lines, line);
}

void config_file_set(ConfigFile *file, const char *key, const char *value) {
        _cleanup_free_ char *old = config_file_get(file, key);

        if (old && streq(old, value))
                return;
        config_file_remove(file, key);
        config_file_add(file, key, value);
}

int config_file_save(const ConfigFile *file, Error *error) {
        _cleanup_free_ char *joined = strv_join(file->lines, "\n"), *text = xasprintf("%s\n", joined);
        /* AgentEnvironment= and Proxy= may hold secrets. */
        const char *readers = streq(file->daemon, "node")    ? "nfltr-node" :
                              streq(file->daemon, "network") ? NETWORK_GROUP :
                                                               NULL;
        bool is_system = file->scope == SCOPE_SYSTEM;
        const struct group *group = readers && is_system ? getgrnam(readers) : NULL;

        if (file->original && streq(file->original, text))
                return 0;

        int r = make_directory(file->directory, is_system ? 0755 : 0700);
        if (r >= 0)
                r = write_file(file->path, bytes_from_string(text), group ? 0640 : readers ? 0600 : 0644);
        if (r >= 0 && group)
                r = errno_result(chown(file->path, (uid_t) -1, group->gr_gid));
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", file->path) : 1;
}
