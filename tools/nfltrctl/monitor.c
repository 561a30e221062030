#include "nfltrctl/constraint-options.h"
#include "nfltrctl/events.h"
#include "nfltrctl/lists.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

static int run_monitor_start(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;
        int r;

        cli_set_request_id(cli, arguments);
        json_set_string(arguments, "name", *cli->operands);
        if ((r = cli_set_text(arguments, "command", cli->operands[1], "command", error)) < 0 ||
            (r = constraints_from_options(cli, TOOL_START_MONITOR, arguments, error)) < 0 ||
            (r = call_source_tool(cli, TOOL_START_MONITOR, arguments, &result, error)) < 0)
                return r;

        if (!cli->json)
                print_note("It goes to %s. `nfltrctl wait` prints its lines.",
                           strempty(json_get_string(result, "machine")));
        return 0;
}

const Verb verb_monitor_start = {
        "monitor start",
        "NAME COMMAND|-",
        "Run a command on a node, and get each line as an event",
        run_monitor_start,
        2,
        2,
        OPTIONS({ "machine", "MACHINE", "Run it on this node" },
                { "label", "K=V", "Run it on a node with this label; repeats" },
                { "timeout", "DURATION", "End it after this (default: never)" },
                { "request-id", "ID", "With the same id, repeating the command changes nothing" },
                HUB_ID_OPTION),
        .details = "The node needs --allow-monitors. The command runs in a sandbox, with no model.\n\n"
                   "  nfltrctl monitor start errors 'tail -Fn0 /srv/app.log | grep --line-buffered ERROR'\n",
};

static int run_monitor_stop(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;

        return call_source_tool(cli, TOOL_STOP_MONITOR, arguments, &result, error);
}

const Verb verb_monitor_stop = { "monitor stop",        "NAME", "End a monitor", run_monitor_stop, 1, 1,
                                 OPTIONS(HUB_ID_OPTION) };

static void add_row(Table *table, Json *m) {
        table_add(table,
                  (const char *[]) { json_get_string(m, "name"),
                                     json_get_string(m, "reason") ?: json_get_string(m, "status"),
                                     json_get_string(m, "machine"), json_format(json_get(m, "lines")),
                                     json_format(json_get(m, "unread")), json_format(json_get(m, "dropped")),
                                     json_get_string(m, "command") });
}

static int run_monitor_list(const Cli *cli, Error *error) {
        static const Column columns[] = {
                { "NAME" },
                { "STATUS" },
                { "MACHINE", .dispensability = 1 },
                { "LINES", .is_number = true },
                { "UNREAD", .dispensability = 2, .is_number = true },
                { "DROPPED", .is_number = true },
                { "COMMAND", .width_min = 12, .dispensability = 3 },
                {},
        };

        return print_list(cli, TOOL_LIST_MONITORS, "monitors", columns, add_row,
                          "No monitors in this hub id. `nfltrctl monitor start` makes one.", error);
}

const Verb verb_monitor_list = { "monitor list",        "", "List the monitors of one hub id",
                                 run_monitor_list,      0,  0,
                                 OPTIONS(HUB_ID_OPTION) };
