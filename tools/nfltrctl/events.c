#include <inttypes.h>

#include "nfltrctl/completion.h"
#include "nfltrctl/constraint-options.h"
#include "nfltrctl/events.h"
#include "nfltrctl/hook-secret.h"

int event_fetch_text(Client *hub, const char *hub_id, Json *event, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object();
        _cleanup_buffer_ Buffer text = {};

        buffer_append(&text, json_get_bytes(event, "text"));
        json_set_unsigned(arguments, "seq", json_get_unsigned(event, "seq"));

        while (json_get(event, "next_offset")) {
                _cleanup_json_ Json *page = NULL;

                json_set_unsigned(arguments, "offset", json_get_unsigned(event, "next_offset"));
                if (hub_call_tool(hub, hub_id, TOOL_GET_EVENT, arguments, &page, error) < 0)
                        return -EIO;

                buffer_append(&text, json_get_bytes(page, "text"));
                json_set(event, "next_offset", json_object_get(json_get(page, "next_offset")));
        }

        json_set(event, "text", json_new_text(buffer_bytes(&text)));
        return 0;
}

void event_print(Json *event) {
        _cleanup_buffer_ Buffer line = {};

        buffer_printf(&line, "== %s %s", strempty(json_get_string(event, "kind")),
                      strempty(json_get_string(event, "source")));
        if (json_get_unsigned(event, "number") > 0)
                buffer_printf(&line, " #%" PRIu64, json_get_unsigned(event, "number"));
        buffer_printf(&line, " at %s", strempty(json_get_string(event, "time")));
        if (json_get(event, "type"))
                buffer_printf(&line, " (%s)", json_get_string(event, "type"));
        if (json_get_unsigned(event, "dropped_before") > 0)
                buffer_printf(&line, " [%" PRIu64 " left out before]",
                              json_get_unsigned(event, "dropped_before"));
        if (json_get_bool(event, "redelivered"))
                buffer_printf(&line, " [redelivered]");
        if (json_get(event, "reason"))
                buffer_printf(&line, ": %s: %s", json_get_string(event, "reason"),
                              strempty(json_get_string(event, "error")));

        print_answer(buffer_bytes(&line), true);
        print_answer(json_get_bytes(event, "text"), true);
}

int call_source_tool(const Cli *cli, ToolId tool, Json *arguments, Json **ret, Error *error) {
        _cleanup_free_ char *hub_id = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        json_set_string(arguments, "name", *cli->operands);
        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = hub_choose_id(&hub, cli, NULL, &hub_id, error)) < 0 ||
            (r = hub_call_tool(&hub, hub_id, tool, arguments, ret, error)) < 0 ||
            (r = hook_secret_follow(&hub, hub_id, tool, *ret, error)) < 0)
                return r;

        if (cli->json)
                print_json(*ret);
        return 0;
}

int trigger_arguments(const Cli *cli, ToolId tool, Json *arguments, Error *error) {
        const char *repo = cli_option(cli, "repo");
        int r;

        if (!isempty(repo) && strchr("/.~", repo[0]))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--repo takes a URL here, since the hub spawns these agents and cannot "
                                 "read your files.");

        cli_set_request_id(cli, arguments);
        json_set_string(arguments, "name", *cli->operands);
        if ((cli->operands[1] &&
             (r = cli_set_text(arguments, "prompt", cli->operands[1], "prompt", error)) < 0) ||
            (r = constraints_from_options(cli, tool, arguments, error)) < 0)
                return r;
        if (json_object_object_length(json_get(arguments, "constraints")) == 0)
                json_object_object_del(arguments, "constraints");
        return 0;
}
