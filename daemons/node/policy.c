#include "node/policy.h"
#include "base/log.h"
#include "base/tool-policy.h"

static bool is_within(const char *path, const char *directory) {
        _cleanup_free_ char *real = directory ? realpath(directory, NULL) : NULL;
        const char *rest = path && real ? startswith(path, real) : NULL;

        return rest && (*rest == '\0' || *rest == '/');
}

/* Whoever can write the file, or a link to it, sets the policy at the next reload. */
static bool agents_reach(const NodeConfig *config, const char *path) {
        _cleanup_free_ char *real = realpath(path, NULL);
        bool reach = is_within(path, config->workspace) || is_within(real, config->workspace);

        STRV_FOREACH(directory, config->read_write_paths)
                reach |= is_within(path, *directory) || is_within(real, *directory);
        return reach;
}

int policy_load(const NodeConfig *config, char **ret, Error *error) {
        const char *path = config->tool_policy_file;

        *ret = NULL;
        if (!path)
                return 0;
        if (agents_reach(config, path))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "The tool policy %s lies in Workspace= or ReadWritePaths=, where an agent could "
                        "rewrite it. Keep it beside node.conf.",
                        path);
        if (tool_policy_read(path, ret, error) < 0)
                return -EINVAL;

        _cleanup_free_ char *gap = node_config_describe_unpoliced(config);
        if (gap)
                log_warning("%s", gap);
        for (size_t i = 0; i < config->n_repositories; i++)
                if (config->repositories[i].trusts_settings)
                        log_warning("TrustSettings= of %s has no effect, since there is a tool policy.",
                                    config->repositories[i].pattern);
        return 0;
}
