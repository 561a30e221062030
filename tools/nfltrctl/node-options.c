#include <pwd.h>

#include "base/node-config.h"
#include "base/program.h"
#include "base/text.h"
#include "base/tool-policy.h"
#include "nfltrctl/drop-in.h"
#include "nfltrctl/node-options.h"
#include "nfltrctl/paths.h"
#include "nfltrctl/units.h"

/* sudo resets PATH, so this also looks where the installers put it for the user who called sudo. */
static char *find_claude(void) {
        const struct passwd *caller =
                geteuid() == 0 && getenv("SUDO_USER") ? getpwnam(getenv("SUDO_USER")) : NULL;
        const char *home = caller ? caller->pw_dir : getenv("HOME");
        char *found = find_executable("claude", strempty(getenv("PATH")));

        if (found || isempty(home))
                return found;

        _cleanup_strv_ char **matches =
                paths_matching(home, "{.local,.npm-global,.bun,.nvm/versions/node/*}/bin/claude");
        return matches ? xstrdup(*matches) : NULL;
}

/* Symbolic links stay as they are, since Claude Code updates itself by changing one. */
static char *option_value(const Setting *setting, const char *typed) {
        _cleanup_free_ char *value = text_trimmed(typed);

        return setting->parse == setting_parse_path && !isempty(value) ? path_absolute(value) :
                                                                         TAKE_PTR(value);
}

static const Setting *find_setting(const char *option, const char **ret_value) {
        for (const Setting *s = node_settings; s->key; s++)
                if (s->option && (*ret_value = strv_lookup((char *[]) { (char *) option, NULL }, s->option)))
                        return s;
        return NULL;
}

/* The system unit hides /home and /tmp. A bind mount also leads past a home directory that is closed. */
static int expose_workspace(ConfigFile *file, Error *error) {
        _cleanup_free_ char *workspace = config_file_get(file, "Workspace");
        _cleanup_buffer_ Buffer text = {};

        buffer_printf(&text, "[Service]\nProtectHome=tmpfs\nBindReadOnlyPaths=\"-");
        for (const char *c = strempty(workspace); *c; c++) {
                if (strchr("%\"\\", *c))
                        buffer_printf(&text, "%c", *c == '%' ? '%' : '\\');
                buffer_printf(&text, "%c", *c);
        }
        buffer_printf(&text, "\"\n");

        int r = drop_in_update("/etc/systemd/system/nfltr-node.service.d", "50-nfltrctl.conf",
                               isempty(workspace) ? NULL : buffer_string(&text), error);
        if (r <= 0)
                return r;

        /* The node restarts when its file counts as changed. */
        file->original = mfree(file->original);
        return units_control(&(Layout) { SCOPE_SYSTEM }, "daemon-reload", error);
}

static int check_policy(const NodeConfig *config, Error *error) {
        _cleanup_free_ char *text = NULL, *gap = node_config_describe_unpoliced(config);

        if (config->tool_policy_file && tool_policy_read(config->tool_policy_file, &text, error) < 0)
                return -EINVAL;
        if (gap)
                print_note("%s", gap);
        return 0;
}

/* Options replace those of the last time, and these two must not go unnoticed. */
static void warn_if_dropped(ConfigFile *file, const char *key, const char *before) {
        _cleanup_free_ char *after = config_file_get(file, key);

        if (!isempty(before) && isempty(after))
                print_note("%s= is removed from node.conf. To keep it, give --%s again.", key,
                           setting_find(node_settings, key)->option);
}

int node_options_apply(const Cli *cli, ConfigFile *file, Error *error) {
        _cleanup_(node_config_done) NodeConfig config = {};
        _cleanup_free_ char *policy = config_file_get(file, "ToolPolicyFile"),
                            *approver = config_file_get(file, "ApprovalPublicKey");
        bool has_options = false;

        STRV_FOREACH(option, cli->options) {
                const char *typed;
                const Setting *setting = find_setting(*option, &typed);

                if (!setting)
                        continue;
                for (const Setting *s = node_settings; s->key && !has_options; s++)
                        if (s->option)
                                config_file_remove(file, s->key);
                has_options = true;

                _cleanup_free_ char *value = option_value(setting, typed);
                if (setting_apply(setting, value, &config, error) < 0)
                        return error_set(error, error->code, "--%s: %s", setting->option, error->message);
                config_file_add(file, setting->key, value);
        }

        _cleanup_free_ char *claude = config_file_get(file, "ClaudePath"),
                            *harness = config_file_get(file, "Harness");
        if (!claude && (!harness || strv_contains(config.harnesses, "claude-code")) &&
            (claude = find_claude()))
                config_file_add(file, "ClaudePath", claude);

        warn_if_dropped(file, "ToolPolicyFile", policy);
        warn_if_dropped(file, "ApprovalPublicKey", approver);

        int r = node_config_verify(&config, error);
        if (r >= 0)
                r = check_policy(&config, error);
        return r >= 0 && file->scope == SCOPE_SYSTEM ? expose_workspace(file, error) : r;
}
