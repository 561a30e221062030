/* Telling an agent more. */

#include <inttypes.h>

#include "nfltrctl/verbs.h"
#include "nfltrctl/wait.h"

static int run_send(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;
        _cleanup_free_ char *hub_id = NULL;
        _cleanup_client_ Client hub = {};
        char id[NAME_SIZE];
        int r;

        if ((r = cli_set_text(arguments, "text", cli->operands[1], "message", error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = agent_find(&hub, cli->operands[0], id, error)) < 0)
                return r;

        cli_set_request_id(cli, arguments);
        json_set_string(arguments, "agent_id", id);

        if ((r = hub_choose_id(&hub, cli, id, &hub_id, error)) < 0 ||
            (r = hub_call_tool(&hub, hub_id, TOOL_SEND_MESSAGE, arguments, &result, error)) < 0)
                return r;

        if (cli_option(cli, "wait"))
                return wait_for_turn(&hub, cli, hub_id, result, error);
        if (cli->json)
                print_json(result);
        else
                printf("%s %s turn %" PRIu64 "\n", id,
                       json_string_is(result, "mode", "steer") ? "is steered in" : "continues with",
                       json_get_unsigned(result, "turn"));
        return 0;
}

const Verb verb_send = {
        "send",
        "AGENT TEXT|-",
        "Steer an agent, or continue one that has ended",
        run_send,
        2,
        2,
        OPTIONS({ "wait", NULL, "Wait, and print the answer of the turn that gets it", 'w' },
                { "request-id", "ID", "The same id sends the message only once" }),
        .details =
                "- reads the message from standard input. If the agent has a result that you have not had,\n"
                "--wait prints that first, and each under a heading.\n",
};
