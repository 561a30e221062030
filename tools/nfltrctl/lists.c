/* The verbs that print tables. */

#include "nfltrctl/lists.h"
#include "nfltrctl/fleet-tables.h"
#include "nfltrctl/verbs.h"

/* Joins all pages of a list into one result. */
static int fetch_list(const Cli *cli, ToolId tool, const char *key, Json **ret, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *entries = json_new_array(), *page = NULL;
        _cleanup_free_ char *hub_id = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = hub_choose_id(&hub, cli, NULL, &hub_id, error)) < 0)
                return r;

        do {
                json_object_put(TAKE_PTR(page));
                if ((r = hub_call_tool(&hub, hub_id, tool, arguments, &page, error)) < 0)
                        return r;
                for (size_t i = 0; i < json_length(json_get(page, key)); i++)
                        json_append(entries, json_object_get(json_at(json_get(page, key), i)));
        } while (json_set(arguments, "after", json_object_get(json_get(page, "next_after"))));

        json_set(page, key, TAKE_PTR(entries));
        *ret = TAKE_PTR(page);
        return 0;
}

int print_list(const Cli *cli, ToolId tool, const char *key, const Column *columns,
               void (*add_row)(Table *table, Json *entry), const char *if_empty, Error *error) {
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = NULL;

        int r = fetch_list(cli, tool, key, &result, error);
        if (r < 0)
                return r;

        Json *entries = json_get(result, key);
        for (size_t i = 0; i < json_length(entries); i++)
                add_row(&table, json_at(entries, i));

        table_print(&table, cli, result, if_empty);
        return 0;
}

static int run_list(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = NULL;

        int r = fetch_list(cli, TOOL_LIST_AGENTS, "agents", &result, error);
        if (r < 0)
                return r;

        Json *agents = json_get(result, "agents");
        if (cli->json)
                print_json(result);
        else if (json_length(agents) == 0)
                print_note("No agents in this hub id. `nfltrctl top` shows those of all hub ids.");
        else {
                _cleanup_json_ Json *newest_last = json_new_array();

                for (size_t i = json_length(agents); i > 0; i--)
                        json_append(newest_last, json_object_get(json_at(agents, i - 1)));
                draw_agents(newest_last, false, terminal_width(stdout), pen_stdout);
        }
        return 0;
}

const Verb verb_list = {
        "list", "", "List the agents of one hub id", run_list, 0, 0, OPTIONS(HUB_ID_OPTION)
};

static void print_nodes(Json *nodes) {
        draw_nodes(nodes, terminal_width(stdout), pen_stdout);

        for (size_t i = 0; i < json_length(nodes); i++) {
                Json *node = json_at(nodes, i);

                json_object_object_foreach(json_get(node, "unavailable_flavors"), flavor, problem)
                        print_note("%s cannot run %s: %s", json_get_string(node, "machine"), flavor,
                                   json_object_get_string(problem));
        }
}

static int run_nodes(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = NULL;

        int r = fetch_list(cli, TOOL_LIST_NODES, "nodes", &result, error);
        if (r < 0)
                return r;

        if (cli->json)
                print_json(result);
        else if (json_length(json_get(result, "nodes")) == 0)
                print_note("No node has connected yet. `nfltrctl invite NAME` gives a token for one.");
        else
                print_nodes(json_get(result, "nodes"));

        Json *errors = json_get(json_get(result, "fleet"), "errors");
        for (size_t i = 0; i < json_length(errors) && !cli->json; i++)
                print_note("The hub: %s", json_object_get_string(json_at(errors, i)));
        return 0;
}

const Verb verb_nodes = { "nodes", "", "List the machines that run agents", run_nodes, 0, 0 };
