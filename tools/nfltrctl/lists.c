/* The verbs that print tables. */

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>

#include "base/parse.h"
#include "nfltrctl/client.h"
#include "nfltrctl/lists.h"
#include "nfltrctl/verbs.h"

/* The last column gives way on a narrow terminal. Control characters are escaped by the library. */
Table *table_new(const char *headings) {
        _cleanup_strv_ char **names = strv_split(headings, " ");

        /* Cells are UTF-8, which the library would spell out byte by byte in the C locale. */
        if (!setlocale(LC_CTYPE, "") || !streq(nl_langinfo(CODESET), "UTF-8"))
                (void) setlocale(LC_CTYPE, "C.UTF-8");

        Table *table = must(scols_new_table());
        STRV_FOREACH(name, names)
                must(scols_table_new_column(table, *name, 0, name[1] ? 0 : SCOLS_FL_TRUNC));
        return table;
}

void table_add(Table *table, const char *const *cells) {
        struct libscols_line *line = must(scols_table_new_line(table, NULL));

        for (size_t i = 0; i < scols_table_get_ncols(table); i++)
                (void) scols_line_set_data(line, i, isempty(cells[i]) ? "-" : cells[i]);
}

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

static char *describe_age(const char *timestamp) {
        struct tm tm = {};

        if (!timestamp || !strptime(timestamp, "%FT%TZ", &tm))
                return xstrdup("");

        usec_t age = usec_until(clock_now(CLOCK_REALTIME), (usec_t) timegm(&tm) * USEC_PER_SEC);
        _cleanup_free_ char *duration = format_duration(age);

        return age < USEC_PER_SEC ? xstrdup("now") : xasprintf("%s ago", duration);
}

static void add_agent(Table *table, Json *agent) {
        Json *usage = json_get(agent, "usage");
        uint64_t n_tokens = json_get_unsigned(usage, "tokens");
        _cleanup_free_ char *age = describe_age(json_get_string(agent, "last_activity"));
        _cleanup_free_ char *tokens = xasprintf("%" PRIu64, n_tokens);
        _cleanup_free_ char *cost = xasprintf("$%.2f%s", json_get_double(usage, "cost_usd"),
                                              json_get_bool(usage, "cost_unreported") ? "+" : "");

        table_add(table,
                  (const char *[]){ json_get_string(agent, "agent_id"), json_get_string(agent, "status"),
                                    json_get_string(agent, "machine"), age, n_tokens > 0 ? tokens : NULL,
                                    n_tokens > 0 ? cost : NULL, json_get_string(agent, "prompt_summary") });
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
                print_note("No agents in this hub id. `nfltrctl status` lists the others, for --hub-id.");
        else {
                _cleanup_(scols_unref_tablep) Table *table =
                        table_new("AGENT STATUS MACHINE ACTIVE TOKENS COST PROMPT");

                for (size_t i = json_length(agents); i > 0; i--)
                        add_agent(table, json_at(agents, i - 1));
                (void) scols_print_table(table);
        }
        return 0;
}

const Verb verb_list = { "list", "", "List agents", run_list, 0, 0, OPTIONS(HUB_ID_OPTION) };

static void append_list(Buffer *cell, Json *strings) {
        for (size_t i = 0; i < json_length(strings); i++)
                buffer_printf(cell, "%s%s", cell->size > 0 ? "," : "",
                              json_object_get_string(json_at(strings, i)));
}

static void add_node(Table *table, Json *node) {
        _cleanup_buffer_ Buffer flavors = {}, labels = {}, repositories = {};
        _cleanup_free_ char *agents =
                xasprintf("%" PRIu64 "/%" PRIu64, json_get_unsigned(node, "running_agents"),
                          json_get_unsigned(node, "max_agents"));

        _cleanup_free_ char *age = describe_age(json_get_string(node, "gone_since"));
        _cleanup_free_ char *state = xasprintf("%s%s%s", strempty(json_get_string(node, "state")),
                                               isempty(age) ? "" : " since ", age);

        append_list(&flavors, json_get(node, "flavors"));
        buffer_append(&repositories, json_get_bytes(node, "checkout"));
        append_list(&repositories, json_get(node, "repositories"));
        json_object_object_foreach(json_get(node, "labels"), key, value)
                buffer_printf(&labels, "%s%s=%s", labels.size > 0 ? "," : "", key,
                              json_object_get_string(value));

        table_add(table,
                  (const char *[]){ json_get_string(node, "machine"), state, agents, buffer_string(&flavors),
                                    buffer_string(&labels), buffer_string(&repositories),
                                    json_get_string(node, "description") });
}

static void print_nodes(Json *nodes) {
        _cleanup_(scols_unref_tablep) Table *table =
                table_new("MACHINE STATE AGENTS HARNESSES LABELS REPOSITORIES DESCRIPTION");

        for (size_t i = 0; i < json_length(nodes); i++)
                add_node(table, json_at(nodes, i));
        (void) scols_print_table(table);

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
