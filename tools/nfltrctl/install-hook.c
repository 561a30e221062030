/* Putting `nfltrctl wake-hook` into the user's Claude Code settings, and taking it out. */

#include <sys/stat.h>

#include "base/fs.h"
#include "base/text.h"
#include "nfltrctl/install-hook.h"
#include "nfltrctl/self.h"
#include "nfltrctl/verbs.h"

#define SETTINGS_SIZE_MAX (16 * MIB)
/* Claude Code ends a hook after this long, by default after minutes. */
#define HOOK_TIMEOUT_SECONDS (UINT64_C(7) * 24 * 3600)

static bool is_ours(Json *hook) {
        return strstr(strempty(json_get_string(hook, "command")), "/nfltrctl' 'wake-hook'");
}

/* Makes @wanted, or nothing, the only hook of ours. Returns true if it was there already. */
static bool remove_others(Json *groups, Json *wanted) {
        bool has_wanted = false;

        for (size_t i = json_length(groups); i > 0; i--) {
                Json *hooks = json_get(json_at(groups, i - 1), "hooks");

                for (size_t j = json_length(hooks); j > 0; j--) {
                        Json *hook = json_at(hooks, j - 1);

                        if (!is_ours(hook) ||
                            (json_object_equal(hook, wanted) && !EXCHANGE(has_wanted, true)))
                                continue;
                        if (json_length(hooks) == 1)
                                (void) json_object_array_del_idx(groups, i - 1, 1);
                        else
                                (void) json_object_array_del_idx(hooks, j - 1, 1);
                }
        }
        return has_wanted;
}

void hook_settings_set(Json *settings, Json *wanted) {
        Json *events = json_get(settings, "hooks"), *groups = json_get(events, "Stop");
        bool had_groups = json_length(groups) > 0;

        if (!remove_others(groups, wanted) && wanted) {
                events = events ?: json_set(settings, "hooks", json_new_object());
                groups = groups ?: json_set(events, "Stop", json_new_array());
                json_append(json_set(json_append(groups, json_new_object()), "hooks", json_new_array()),
                            json_object_get(wanted));
        }

        if (had_groups && json_length(groups) == 0) {
                json_object_object_del(events, "Stop");
                if (json_object_object_length(events) == 0)
                        json_object_object_del(settings, "hooks");
        }
}

int hook_settings_parse(const char *path, Bytes text, Json **ret, Error *error) {
        Bytes trimmed = text_trim(text);

        if (json_parse(trimmed.size > 0 ? trimmed : bytes_from_string("{}"), ret, error) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "%s is left as it is. %s", path,
                                 error->message);

        Json *events = json_get(*ret, "hooks"), *groups = json_get(events, "Stop");
        if (!json_object_is_type(*ret, json_type_object) ||
            (events && !json_object_is_type(events, json_type_object)) ||
            (groups && !json_object_is_type(groups, json_type_array)))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is left as it is. It must be an object, with any hooks.Stop an array.",
                                 path);
        return 0;
}

static int read_settings(const char *path, Json **ret, Error *error) {
        _cleanup_buffer_ Buffer text = {};

        int r = read_file(path, SETTINGS_SIZE_MAX, &text);
        if (r < 0 && r != -ENOENT)
                return error_set_errno(error, r, "Cannot read %s: %m", path);

        return hook_settings_parse(path, buffer_bytes(&text), ret, error);
}

/* Settings are often a link into a repository of dotfiles, and the link must stay. */
static int write_settings(const char *directory, const char *path, Json *settings, Error *error) {
        _cleanup_free_ char *target = realpath(path, NULL);
        _cleanup_free_ char *text = xasprintf(
                "%s\n",
                json_object_to_json_string_ext(settings, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                                 JSON_C_TO_STRING_NOSLASHESCAPE));
        struct stat st;

        int r = access(directory, F_OK) < 0 ? make_directory(directory, 0700) : 0;
        if (r >= 0)
                r = write_file(target ?: path, bytes_from_string(text),
                               stat(path, &st) < 0 ? 0600 : st.st_mode & 0777);
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", path) : 0;
}

static Json *new_hook(char *const *words) {
        _cleanup_free_ char *command = shell_line(words);
        Json *hook = json_new_object();

        json_set_string(hook, "type", "command");
        json_set_string(hook, "command", command);
        json_set_bool(hook, "asyncRewake", true);
        json_set_unsigned(hook, "timeout", HOOK_TIMEOUT_SECONDS);
        return hook;
}

static int run_install_hook(const Cli *cli, Error *error) {
        const char *home = getenv("HOME"), *chosen = getenv("CLAUDE_CONFIG_DIR");
        _cleanup_json_ Json *settings = NULL, *hook = NULL, *result = json_new_object();
        _cleanup_strv_ char **words = NULL;

        if (isempty(chosen) && isempty(home))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Set HOME or CLAUDE_CONFIG_DIR.");

        _cleanup_free_ char *directory = isempty(chosen) ? xasprintf("%s/.claude", home) : xstrdup(chosen);
        _cleanup_free_ char *path = xasprintf("%s/settings.json", directory);
        if (read_settings(path, &settings, error) < 0 ||
            !(words = self_command(cli, &verb_wake_hook, error)))
                return -EINVAL;

        _cleanup_free_ char *before = xstrdup(json_format(settings));
        if (!cli_option(cli, "remove"))
                hook = new_hook(words);
        hook_settings_set(settings, hook);

        bool has_changed = !streq(before, json_format(settings));
        if (has_changed && write_settings(directory, path, settings, error) < 0)
                return -EIO;

        json_set_string(result, "path", path);
        json_set_bool(result, "changed", has_changed);
        if (cli->json)
                print_json(result);
        else if (hook)
                printf("The hook is %s in %s.\n", has_changed ? "now" : "already", path);
        else
                printf("The hook is %s in %s.\n", has_changed ? "no longer" : "not", path);
        return 0;
}

const Verb verb_install_hook = {
        "install-hook",
        "",
        "Make a result wake an idle Claude Code session",
        run_install_hook,
        0,
        0,
        OPTIONS({ "remove", NULL, "Take the hook out again" }),
        .details = "It adds a Stop hook to settings.json in $CLAUDE_CONFIG_DIR or ~/.claude, and keeps all "
                   "else.\n",
};
