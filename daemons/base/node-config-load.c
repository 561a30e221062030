/* Apart from the settings, so that nfltrctl starts without the INI libraries. */

#include "base/alloc.h"
#include "base/config.h"
#include "base/log.h"
#include "base/node-config.h"

int node_config_load(const Layout *layout, NodeConfig *config, Error *error) {
        int r = config_load(layout, "node", node_settings, config, error);

        return r < 0 ? r : node_config_verify(config, error);
}

static void warn_of_restart(const char *key) {
        log_warning("%s= has changed, which takes effect only when the node is restarted.", key);
}

static void keep_string(const char *key, const char *old, char **field) {
        if (!streq(strempty(old), strempty(*field)))
                warn_of_restart(key);
        string_replace(field, old);
}

void node_config_replace(NodeConfig *config, NodeConfig *fresh) {
        keep_string("AgentUser", config->agent_user, &fresh->agent_user);
        keep_string("Workspace", config->workspace, &fresh->workspace);
        if (EXCHANGE(fresh->no_sandbox, config->no_sandbox) != config->no_sandbox)
                warn_of_restart("Sandbox");

        *fresh = EXCHANGE(*config, *fresh);
}

int node_config_reload(const Layout *layout, NodeConfig *config, Error *error) {
        _cleanup_(node_config_done) NodeConfig fresh = {};

        int r = node_config_load(layout, &fresh, error);
        if (r >= 0)
                node_config_replace(config, &fresh);
        return r;
}
