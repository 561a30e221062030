#include "nfltrctl/hook-secret.h"
#include "base/fs.h"

int hook_secret_read(Client *hub, const char *hub_id, const char *name, bool is_for_curl, char **ret,
                     Error *error) {
        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, hub_id);

        return client_call_string(
                hub, (Method) { is_for_curl ? "ReadHookCurlConfig" : "ReadHookSecret", path, HUB_INTERFACE },
                ret, error, "s", name);
}

int hook_secret_follow(Client *hub, const char *hub_id, ToolId tool, Json *result, Error *error) {
        const char *id = strempty(json_get_string(result, "hook_id")),
                   *name = strempty(json_get_string(result, "name"));
        bool is_directory = !hub->remote && hub->layout.scope == SCOPE_DIRECTORY;
        _cleanup_(layout_done) Layout own = {};
        _cleanup_free_ char *secret = NULL;

        if (tool != TOOL_CREATE_HOOK && tool != TOOL_REVOKE_HOOK)
                return 0;
        if (!name_is_valid(id) || !name_is_valid(name))
                return malformed_reply(error);
        if (!is_directory && layout_init(&own, SCOPE_USER, NULL, error) < 0)
                return tool == TOOL_REVOKE_HOOK ?
                               0 :
                               error_set(error, error->code,
                                         "The hook is made, but without HOME its secret has no place. "
                                         "`nfltrctl hook secret` prints it.");

        _cleanup_free_ char *directory =
                layout_state_path(is_directory ? &hub->layout : &own, "hook-secrets");
        _cleanup_free_ char *path = xasprintf("%s/%s.%.8s", directory, name, id);

        if (tool == TOOL_REVOKE_HOOK) {
                (void) unlink(path);
                return 0;
        }

        int r = hook_secret_read(hub, hub_id, name, false, &secret, error);
        if (r < 0)
                return r;
        if ((r = make_directory(directory, 0700)) < 0 ||
            (r = write_file(path, bytes_from_string(secret), 0600)) < 0)
                return error_set_full(error, ERROR_INTERNAL, r,
                                      "The hook is made, but %s cannot be written: %m. `nfltrctl hook "
                                      "secret` prints the secret.",
                                      path);

        json_set_string(result, "secret_file", path);
        return 0;
}
