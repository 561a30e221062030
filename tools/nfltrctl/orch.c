/* Starting the user's Claude Code as the hub. */

#include "base/program.h"
#include "nfltrctl/mcp.h"
#include "nfltrctl/self.h"
#include "nfltrctl/verbs.h"

#define ROLE                                                                                             \
        "You lead this work. Hand each independent piece to an agent with the nfltr tools, review what " \
        "comes "                                                                                         \
        "back, and do not finish while an agent is still at work."

/* Claude Code carries on without a server that fails to start, so what would fail it is found here. */
static int check_hub(const Cli *cli, Error *error) {
        _cleanup_json_ Json *properties = NULL;
        _cleanup_client_ Client hub = {};
        char session_id[RANDOM_ID_SIZE];
        McpBudget budget;
        int r;

        if ((r = mcp_budget_parse(cli, &budget, error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0)
                return r;
        if (!cli_option(cli, "hub-id"))
                return client_properties(&hub, NULL, &properties, error);

        random_id_make(session_id);
        return client_call(&hub, (Method) { "AttachSession" }, NULL, error, "sbsst",
                           cli_option(cli, "hub-id"), true, session_id, "nfltrctl orch", (uint64_t) 0);
}

static char *mcp_config_option(char *const *command) {
        _cleanup_json_ Json *config = json_new_object();
        Json *server =
                json_set(json_set(config, "mcpServers", json_new_object()), "nfltr", json_new_object());

        json_set_string(server, "command", command[0]);
        json_set(server, "args", json_new_strings(command + 1));
        json_set_bool(server, "alwaysLoad", true);
        return xasprintf("--mcp-config=%s", json_format(config));
}

static int run_orch(const Cli *cli, Error *error) {
        _cleanup_free_ char *claude = find_executable("claude", strempty(getenv("PATH")));
        _cleanup_strv_ char **server = NULL, **words = NULL;
        char *const *extra = cli->operands + 1;

        if (isempty(*cli->operands) || (*extra && **extra != '-'))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "Give the goal as one argument, in quotes, and Claude Code's options after --.");
        if (!claude)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "There is no claude on your PATH. Install Claude Code.");
        if (check_hub(cli, error) < 0 || !(server = self_command(cli, &verb_mcp, error)))
                return -EINVAL;

        /* For the hook, and for any nfltrctl that the session runs. */
        const char *directory = strv_lookup(server, "--dir");
        if (directory)
                (void) setenv("NFLTR_DIR", directory, true);

        strv_add(&words, claude);
        strv_take(&words, mcp_config_option(server));
        strv_add(&words, "--allowedTools=mcp__nfltr");
        strv_add(&words, "--append-system-prompt=" ROLE);
        if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
                strv_add(&words, "--print");
        STRV_FOREACH(word, extra)
                strv_add(&words, *word);
        strv_add(&words, "--");
        strv_add(&words, *cli->operands);

        execv(claude, words);
        return error_set_errno(error, errno, "Cannot run %s: %m", claude);
}

const Verb verb_orch = {
        "orch",
        "GOAL",
        "Start Claude Code with the hub's tools",
        run_orch,
        1,
        UINT32_MAX,
        OPTIONS(SESSION_OPTIONS),
        .details = "On a terminal the session is interactive; otherwise it prints its answer and exits.\n"
                   "What follows -- goes to claude, and the exit status is claude's.\n\n"
                   "  nfltrctl orch --hub-max-tokens 2000000 'Fix the failing tests.' -- --model opus\n",
};
