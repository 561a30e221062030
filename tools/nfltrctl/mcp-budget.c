/* A session's cap on what all agents of its hub id use. */

#include <math.h>

#include "base/parse.h"
#include "nfltrctl/mcp.h"

int mcp_budget_parse(const Cli *cli, McpBudget *ret, Error *error) {
        const char *tokens = cli_option(cli, "hub-max-tokens"), *usd = cli_option(cli, "hub-max-usd");
        char *end;

        *ret = (McpBudget) {};
        if (tokens && parse_unsigned(tokens, 1, INT64_MAX, &ret->max_tokens) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--hub-max-tokens takes a whole number above 0.");
        if (!usd)
                return 0;

        ret->max_usd = strtod(usd, &end);
        if (*end || !isfinite(ret->max_usd) || ret->max_usd <= 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--hub-max-usd takes a number above 0, such as 2.50.");
        if (!tokens)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "--hub-max-usd needs --hub-max-tokens too, since a cost can go unreported.");
        return 0;
}

/* Also without a cap, since the hub id keeps that of the session before. */
int mcp_budget_apply(Mcp *m, Error *error) {
        if (m->budget.is_applied)
                return 0;

        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, m->hub_id);
        int r = client_call(&m->hub, (Method) { "SetBudget", path, HUB_INTERFACE }, NULL, error, "td",
                            m->budget.max_tokens, m->budget.max_usd);

        m->budget.is_applied = r >= 0;
        return r;
}
