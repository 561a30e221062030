/* The verbs that act on one agent. */

#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/completion.h"
#include "nfltrctl/constraint-options.h"
#include "nfltrctl/local-work.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/verbs.h"
#include "nfltrctl/wait.h"

static int run_spawn(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;
        _cleanup_free_ char *hub_id = NULL, *note = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        cli_set_request_id(cli, arguments);
        if ((r = cli_set_text(arguments, "prompt", *cli->operands, "prompt", error)) < 0 ||
            (r = constraints_from_options(cli, TOOL_SPAWN_AGENT, arguments, error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = hub_choose_id(&hub, cli, NULL, &hub_id, error)) < 0 ||
            (r = local_work_send(&hub, json_get(arguments, "constraints"), ".", &note, error)) < 0 ||
            (r = hub_call_tool(&hub, hub_id, TOOL_SPAWN_AGENT, arguments, &result, error)) < 0)
                return r;

        if (note) {
                print_note("%s", note);
                json_set_string(result, "note", note);
        }

        const char *agent_id = strempty(json_get_string(result, "agent_id"));
        if (!cli_option(cli, "wait")) {
                if (cli->json)
                        print_json(result);
                else
                        puts(agent_id);
                return 0;
        }

        r = wait_for_turn(&hub, cli, hub_id, result, error);
        if (r >= 0)
                return r;

        /* The agent may well have run, so no code from here on may say that a retry is safe. */
        if (error->code == ERROR_NOT_FOUND)
                return error_set(error, ERROR_RESULT_FORGOTTEN,
                                 "The agent %s has run, and has been archived with its result.", agent_id);
        return error_set(error,
                         error_info(error->code)->flags & RETRY_SAFE ? ERROR_STREAM_ERROR : error->code,
                         "%s The agent is %s.", error->message, agent_id);
}

const Verb verb_spawn = {
        "spawn",
        "PROMPT|-",
        "Start an agent, and print its id",
        run_spawn,
        1,
        1,
        OPTIONS({ "wait", NULL, "Wait, and print its answer instead", 'w' },
                { "repo", "URL|DIR", "Work in a clone of this; a DIR is sent from here" },
                { "ref", "REF", "Start from this branch, tag or commit" },
                { "include-dirty", NULL, "Send DIR's uncommitted edits too" },
                { "mutates-workspace", NULL, "Bring its edits back, for diff and fetch" }, PLACEMENT_OPTIONS,
                { "approval", "GRANT", "The owner's grant for this prompt" },
                { "request-id", "ID", "The same id gives the same agent again" },
                { "constraints", "JSON", "Any constraint of spawn_agent" }, HUB_ID_OPTION),
        .details =
                "- reads the prompt from standard input. An interrupted --wait leaves the agent running.\n\n"
                "  nfltrctl spawn --wait 'Write a prime sieve in C and say how fast it is.'\n"
                "  nfltrctl spawn --repo . --mutates-workspace 'Make test_parse pass.'\n"
                "  nfltrctl spawn --flavor shell --machine build1 --timeout 10m - <job.sh\n",
};

static int stop_agent(Client *hub, const Cli *cli, const char *typed, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *agent = NULL;
        _cleanup_free_ char *hub_id = NULL;
        char id[NAME_SIZE];
        int r;

        if ((r = agent_find(hub, typed, id, error)) < 0 ||
            (r = hub_choose_id(hub, cli, id, &hub_id, error)) < 0)
                return r;

        json_set_string(arguments, "agent_id", id);
        json_set_string(arguments, "reason", cli_option(cli, "reason"));
        if ((r = hub_call_tool(hub, hub_id, TOOL_STOP_AGENT, arguments, &agent, error)) < 0)
                return r;

        bool is_at_work =
                json_string_is(agent, "status", "running") || json_string_is(agent, "status", "pending");
        if (cli->json)
                print_json(agent);
        else
                printf("%s %s\n", id, is_at_work ? "stopping" : strempty(json_get_string(agent, "status")));
        return 0;
}

static int run_stop(const Cli *cli, Error *error) {
        _cleanup_client_ Client hub = {};
        int status = EXIT_SUCCESS;

        int r = client_open(&hub, cli, &hub_service, error);
        if (r < 0)
                return r;

        /* One mistyped id must not leave the others running. */
        STRV_FOREACH(typed, cli->operands) {
                r = stop_agent(&hub, cli, *typed, error);
                if (r < 0 && error->code == ERROR_DAEMON_UNREACHABLE)
                        return r;
                if (r < 0)
                        status = cli_report(cli, error);
        }
        return status;
}

const Verb verb_stop = {
        "stop",
        "AGENT...",
        "Stop agents",
        run_stop,
        1,
        UINT32_MAX,
        OPTIONS({ "reason", "TEXT", "Goes into the completion" }),
        .details = "The cancellation is a completion like any other, and `wait` prints it.\n",
};

#define SHOW_INDENT 15

static int run_show(const Cli *cli, Error *error) {
        static const char *const fields[][2] = {
                { "Agent", "agent_id" },    { "Hub id", "hub_id" },
                { "Status", "status" },     { "Prompt", "prompt_summary" },
                { "Machine", "machine" },   { "Scope", "worker" },
                { "Created", "created" },   { "Last activity", "last_activity" },
                { "Progress", "progress" },
        };
        _cleanup_json_ Json *agent = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = agent_show(&hub, *cli->operands, &agent, error)) < 0)
                return r;

        if (!cli->json) {
                _cleanup_free_ char *usage = usage_describe(json_get(agent, "usage"));

                for (size_t i = 0; i < ELEMENTSOF(fields); i++)
                        print_field(SHOW_INDENT, fields[i][0], json_get_string(agent, fields[i][1]));
                print_field(SHOW_INDENT, "Usage", usage);
        }

        Json *completions = json_get(agent, "completions");
        for (size_t i = 0; i < json_length(completions); i++) {
                _cleanup_buffer_ Buffer answer = {};

                if ((r = completion_fetch_answer(&hub, json_at(completions, i), &answer, error)) < 0)
                        return r;
                if (!cli->json) {
                        putchar('\n');
                        completion_print(json_at(completions, i), buffer_bytes(&answer));
                }
        }

        if (cli->json)
                print_json(agent);
        return 0;
}

const Verb verb_show = {
        "show", "AGENT", "Show an agent and its results, consuming nothing", run_show, 1, 1
};

static void print_log(const Cli *cli, Bytes text) {
        if (!cli->json)
                return print_text(stdout, text);

        _cleanup_json_ Json *piece = json_new_object();

        json_set(piece, "text", json_new_text(text));
        print_json(piece);
}

static int run_logs(const Cli *cli, Error *error) {
        int follows = cli_option(cli, "follow") != NULL, has_more = true, r;
        _cleanup_buffer_ Buffer unprinted = {};
        _cleanup_client_ Client hub = {};
        _cleanup_free_ char *path = NULL;
        char id[NAME_SIZE];

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = agent_find(&hub, *cli->operands, id, error)) < 0 || (r = agent_path(id, &path, error)) < 0)
                return r;
        if (follows)
                hub.call_timeout = USEC_INFINITY;

        for (uint64_t offset = 0; has_more;) {
                _cleanup_message_ sd_bus_message *reply = NULL;
                Bytes data;

                if ((r = client_call(&hub, (Method) { "ReadLog", path, AGENT_INTERFACE }, &reply, error,
                                     "tb", offset, follows)) < 0)
                        return r;
                if (sd_bus_message_read_array(reply, 'y', (const void **) &data.data, &data.size) < 0 ||
                    sd_bus_message_read(reply, "b", &has_more) <= 0)
                        return malformed_reply(error);

                offset += data.size;
                buffer_append(&unprinted, data);
                data = has_more ? text_whole_characters(buffer_bytes(&unprinted)) : buffer_bytes(&unprinted);
                if (data.size > 0 || !has_more)
                        print_log(cli, data);
                buffer_consume(&unprinted, data.size);
                if ((r = flush_output(error)) < 0)
                        return r;
        }
        return 0;
}

const Verb verb_logs = {
        "logs",
        "AGENT",
        "Print what an agent has said and done",
        run_logs,
        1,
        1,
        OPTIONS({ "follow", NULL, "Keep printing until the turn ends", 'f' }),
        .details = "With --json, each line is {\"text\": …} with the next piece of the log.\n",
};
