#include <ctype.h>

#include "base/node-config.h"
#include "base/parse.h"
#include "base/repository.h"
#include "base/text.h"

#define HARNESSES_MAX 32
#define DESCRIPTION_SIZE_MAX 1000

/* As in systemd, a list grows with each line, and an empty value resets it. */
static bool list_reset(const char *value, char ***list) {
        if (isempty(value))
                *list = strv_free(*list);
        return isempty(value);
}

static const char *parse_name(const char *value, void *field) {
        char name[NAME_SIZE] = "";

        if (!isempty(value) && name_normalize(value, name) < 0)
                return NAME_RULE;
        return setting_parse_string(name, field);
}

static const char *parse_description(const char *value, void *field) {
        return strlen(value) > DESCRIPTION_SIZE_MAX ? "at most 1000 bytes" :
                                                      setting_parse_string(value, field);
}

static const char *parse_max_agents(const char *value, void *field) {
        return parse_unsigned(value, 1, AGENTS_PER_NODE_MAX, field) < 0 ? "a number from 1 to 4096" : NULL;
}

static const char *parse_labels(const char *value, void *field) {
        _cleanup_strv_ char **pairs = strv_split(value, ",");
        char ***labels = field;

        list_reset(value, labels);
        STRV_FOREACH(pair, pairs) {
                _cleanup_free_ char *label_value = NULL;
                char key[NAME_SIZE];

                if (parse_pair(*pair, key, &label_value) < 0 || strchr(label_value, '=') ||
                    strstr(label_value, " #"))
                        return "KEY=VALUE pairs with commas between them, such as gpu=yes,zone=eu";
                if (strlen(label_value) > LABEL_VALUE_SIZE_MAX || strv_length(*labels) >= LABELS_MAX)
                        return "at most 64 labels, with values of at most 256 bytes";
                if (streq(key, "flavor"))
                        return "no label flavor, since that one follows from the harnesses";
                if (strv_lookup(*labels, key))
                        return "each label once";
                strv_take(labels, xasprintf("%s=%s", key, label_value));
        }
        return NULL;
}

static const char *parse_harness(const char *value, void *field) {
        _cleanup_free_ char *command = NULL;
        char name[NAME_SIZE], ***harnesses = field;

        if (list_reset(value, harnesses))
                return NULL;
        if (strv_length(*harnesses) >= HARNESSES_MAX)
                return "at most 32 harnesses";

        if (strcaseeq(value, "claude-code") || strcaseeq(value, "shell")) {
                name_derive(value, "", name);
                if (!strv_contains(*harnesses, name))
                        strv_add(harnesses, name);
                return NULL;
        }

        if (parse_pair(value, name, &command) < 0 || isempty(command))
                return "claude-code, shell or NAME=COMMAND";
        if (streq(name, "claude-code") || streq(name, "shell") || strv_lookup(*harnesses, name))
                return "a name that no other harness has";
        strv_take(harnesses, xasprintf("%s=%s", name, command));
        return NULL;
}

static const char *parse_environment(const char *value, void *field) {
        size_t n = 0;

        if (list_reset(value, field))
                return NULL;

        while (isalnum((unsigned char) value[n]) || value[n] == '_')
                n++;
        if (n == 0 || value[n] != '=' || isdigit((unsigned char) value[0]))
                return "one KEY=VALUE, with letters, digits and '_' in KEY";
        strv_add(field, value);
        return NULL;
}

static const char *parse_sandbox(const char *value, void *field) {
        if (!strcaseeq(value, "full") && !strcaseeq(value, "none"))
                return "full or none";

        *(bool *) field = strcaseeq(value, "none");
        return NULL;
}

static const char *parse_repositories(const char *value, void *field) {
        _cleanup_strv_ char **words = strv_split(value, WHITESPACE ",");

        list_reset(value, field);
        STRV_FOREACH(word, words) {
                char *pattern = repository_pattern(*word);

                if (!pattern)
                        return "remotes such as github.com/acme/app, in which * stands for any name";
                strv_take(field, pattern);
        }
        return NULL;
}

static const char *parse_words(const char *value, void *field) {
        _cleanup_strv_ char **words = strv_split(value, value[0] == '/' ? WHITESPACE : WHITESPACE ",");

        list_reset(value, field);
        STRV_FOREACH(word, words)
                strv_add(field, *word);
        return NULL;
}

static const char *parse_paths(const char *value, void *field) {
        _cleanup_strv_ char **paths = strv_split(value, WHITESPACE);

        STRV_FOREACH(path, paths)
                if ((*path)[0] != '/')
                        return "absolute paths with spaces between them";
        return parse_words(value, field);
}

static const char *parse_approval_key(const char *value, void *field) {
        uint8_t key[32];

        if (list_reset(value, field))
                return NULL;
        if (!strcaseeq(value, "owner") && value[0] != '/' && hex_decode(value, key, sizeof(key)) < 0)
                return "owner, an Ed25519 public key as 64 hexadecimal digits, or the absolute path of one "
                       "in PEM";
        if (strv_length(*(char ***) field) >= APPROVERS_MAX)
                return "at most 32 keys";
        strv_add(field, value);
        return NULL;
}

static const char *parse_cpu_quota(const char *value, void *field) {
        _cleanup_free_ char *number = xstrndup(value, strcspn(value, "%"));

        if (!streq(value + strlen(number), "%") || parse_unsigned(number, 1, 1000000, field) < 0)
                return "a percentage of one CPU, such as 200%";
        return NULL;
}

static const char *parse_tasks(const char *value, void *field) {
        return parse_unsigned(value, 8, UINT32_MAX, field) < 0 ? "a number, at least 8" : NULL;
}

#define FIELD(member) offsetof(NodeConfig, member)

static const Setting repository_settings[] = {
        { "Setup", setting_parse_string, offsetof(RepositoryConfig, setup_command) },
        { "CopyFiles", parse_paths, offsetof(RepositoryConfig, copy_files) },
        { "Cache", setting_parse_bool, offsetof(RepositoryConfig, has_cache) },
        { "TrustSettings", setting_parse_bool, offsetof(RepositoryConfig, trusts_settings) },
        {},
};

static void *open_repository(const char *argument, void *userdata) {
        NodeConfig *config = userdata;
        char *pattern = repository_pattern(argument);

        if (!pattern)
                return NULL;

        config->repositories = must(
                reallocarray(config->repositories, config->n_repositories + 1, sizeof(RepositoryConfig)));
        config->repositories[config->n_repositories] = (RepositoryConfig) { pattern };
        return &config->repositories[config->n_repositories++];
}

const Setting node_settings[] = {
        { "Repository", .members = repository_settings, .open = open_repository },
        { "Name", parse_name, FIELD(name), "name", "NAME", "The machine's name (an invitation fixes it)" },
        { "MaxAgents", parse_max_agents, FIELD(max_agents), "max-agents", "N",
          "Agents at a time (default: from CPUs and memory)" },
        { "Labels", parse_labels, FIELD(labels), "labels", "K=V,…", "Labels that a spawn can ask for" },
        { "MachineDescription", parse_description, FIELD(description), "machine-description", "TEXT",
          "Tells hubs what this machine is for" },
        { "Harness", parse_harness, FIELD(harnesses), "harness", "HARNESS",
          "claude-code (default), shell or NAME=COMMAND; repeats" },
        { "ClaudePath", setting_parse_path, FIELD(claude_path), "claude-path", "PATH",
          "The claude executable (default: the one on your PATH)" },
        { "AgentEnvironment", parse_environment, FIELD(agent_environment), "agent-environment", "K=V",
          "A variable for every agent; repeats" },
        { "AllowAllTools", setting_parse_bool, FIELD(allow_all_tools), "allow-all-tools", NULL,
          "Let agents run any command in their sandbox" },
        { "ToolPolicyFile", setting_parse_path, FIELD(tool_policy_file), "tool-policy-file", "FILE",
          "Rules for Claude Code's tool calls; other harnesses have none" },
        { "ApprovalPublicKey", parse_approval_key, FIELD(approval_keys), "approval-public-key", "KEY",
          "Whose approvals count: owner (default), hex or a PEM file; repeats" },
        { "AllowMonitors", setting_parse_bool, FIELD(allows_monitors), "allow-monitors", NULL,
          "Let hubs run any command in a sandbox, as a monitor" },
        { "AllowInspection", setting_parse_bool, FIELD(allows_inspection), "allow-inspection", NULL,
          "Let a hub read the files in its agents' workspaces" },
        { "Sandbox", parse_sandbox, FIELD(no_sandbox), "sandbox", "full|none",
          "none is for a node that is itself a container" },
        { "AllowRepo", parse_repositories, FIELD(allow_repos), "allow-repo", "PATTERN",
          "Remotes that agents may work on, such as 'github.com/acme/*'; repeats" },
        { "Workspace", setting_parse_path, FIELD(workspace), "workspace", "DIR",
          "A checkout of yours for agents to start from, or work in" },
        { "ServeHubs", parse_words, FIELD(serve_hubs), "serve-hubs", "NAME,…",
          "Take work only from these hubs" },
        { "RequirePin", setting_parse_bool, FIELD(requires_pin), "require-pin", NULL,
          "Take only work that names this machine" },
        { "DirectListen", setting_parse_direct_listen, FIELD(tunnels.direct_listen), "direct-listen",
          "[IP:]PORT", "Let tunnels come straight to this port, without the relay" },
        { "DirectAddress", setting_parse_direct_address, FIELD(tunnels.direct_address), "direct-address",
          "HOST:PORT", "Where others reach that port (default: this machine's addresses)" },
        { "DirectPaths", setting_parse_direct_paths, FIELD(tunnels.shuns_direct_paths) },
        { "DeadPeer", setting_parse_dead_peer, FIELD(tunnels.dead_after), "dead-peer", "PRESET",
          "When tunnels give a silent machine up: fast, normal, slow or patient" },
        { "DiskMax", setting_parse_size, FIELD(disk_max) },
        { "KeepFree", setting_parse_size, FIELD(keep_free) },
        { "AgentUser", setting_parse_string, FIELD(agent_user) },
        { "SupplementaryGroups", parse_words, FIELD(supplementary_groups) },
        { "ReadOnlyPaths", parse_paths, FIELD(read_only_paths) },
        { "ReadWritePaths", parse_paths, FIELD(read_write_paths) },
        { "MemoryMax", setting_parse_size, FIELD(memory_max) },
        { "CPUQuota", parse_cpu_quota, FIELD(cpu_quota_percent) },
        { "TasksMax", parse_tasks, FIELD(tasks_max) },
        {},
};

int node_config_verify(const NodeConfig *config, Error *error) {
        STRV_FOREACH(harness, config->harnesses)
                if (!config->allow_all_tools && !streq(*harness, "claude-code"))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "The harness %.*s runs any command, so it needs --allow-all-tools "
                                         "(AllowAllTools=yes).",
                                         (int) strcspn(*harness, "="), *harness);
        return 0;
}

char *node_config_describe_unpoliced(const NodeConfig *config) {
        _cleanup_buffer_ Buffer ways = {};

        STRV_FOREACH(harness, config->harnesses)
                if (!streq(*harness, "claude-code"))
                        buffer_printf(&ways, ", the harness %.*s", (int) strcspn(*harness, "="), *harness);
        if (config->allows_monitors)
                buffer_printf(&ways, ", monitors");

        if (!config->tool_policy_file || ways.size == 0)
                return NULL;
        return xasprintf("The tool policy binds only Claude Code. A hub can run any command with no policy "
                         "through%s.",
                         buffer_string(&ways) + 1);
}

void node_config_done(NodeConfig *config) {
        free(config->name);
        free(config->description);
        strv_free(config->labels);
        strv_free(config->harnesses);
        free(config->claude_path);
        free(config->tool_policy_file);
        strv_free(config->approval_keys);
        strv_free(config->agent_environment);
        strv_free(config->serve_hubs);
        strv_free(config->allow_repos);
        free(config->workspace);
        for (size_t i = 0; i < config->n_repositories; i++) {
                free(config->repositories[i].pattern);
                free(config->repositories[i].setup_command);
                strv_free(config->repositories[i].copy_files);
        }
        free(config->repositories);
        free(config->agent_user);
        strv_free(config->supplementary_groups);
        strv_free(config->read_only_paths);
        strv_free(config->read_write_paths);
        *config = (NodeConfig) {};
}

uint64_t node_config_keep_free(const NodeConfig *config, uint64_t total) {
        return config->keep_free ?: MIN(UINT64_C(1024) * MIB, total / 20);
}
