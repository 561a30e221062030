/* `top` without a terminal. With one, it hands over to nfltr-top. */

#include <inttypes.h>

#include "base/fs.h"
#include "nfltrctl/fleet-tables.h"
#include "nfltrctl/self.h"
#include "nfltrctl/top.h"
#include "nfltrctl/verbs.h"

int overview_fetch(Client *hub, Window nodes, Window agents, Json **ret, Error *error) {
        return client_call_json(hub, (Method) { "Overview" }, ret, error, "uuuu", nodes.first, nodes.size,
                                agents.first, agents.size);
}

uint32_t overview_count_agents(Json *o) {
        return json_get_unsigned(o, "agents_running") + json_get_unsigned(o, "agents_pending") +
               json_get_unsigned(o, "agents_ended");
}

void overview_append_sources(Buffer *out, Json *sources, const char *hub_id) {
        static const char *const kinds[] = { "monitors", "schedules", "hooks" };

        for (size_t i = 0; i < ELEMENTSOF(kinds) && json_object_is_type(sources, json_type_object); i++) {
                uint64_t n = 0;

                json_object_object_foreach(sources, id, counts)
                        n += !hub_id || streq(id, hub_id) ? json_get_unsigned(counts, kinds[i]) : 0;
                if (n > 0)
                        buffer_printf(out, ", %" PRIu64 " %.*s", n, (int) strlen(kinds[i]) - (n == 1),
                                      kinds[i]);
        }
}

void overview_draw_summary(Json *o, size_t width, Pen pen) {
        _cleanup_free_ char *tokens = format_tokens(json_get(o, "usage")),
                            *cost = format_cost(json_get(o, "usage"),
                                                json_get_unsigned(o, "agents_running") > 0);
        _cleanup_buffer_ Buffer text = {};

        buffer_printf(&text,
                      "Nodes: %" PRIu64 "/%" PRIu64 " up   Agents: %" PRIu64 " running, %" PRIu64
                      " pending, %" PRIu64 " ended   %s tokens, %s",
                      json_get_unsigned(o, "nodes_connected"), json_get_unsigned(o, "nodes_known"),
                      json_get_unsigned(o, "agents_running"), json_get_unsigned(o, "agents_pending"),
                      json_get_unsigned(o, "agents_ended"), tokens, cost);
        overview_append_sources(&text, json_get(o, "sources"), NULL);

        _cleanup_free_ char *line = text_fit(buffer_string(&text), width);

        pen(STYLE_HEADING, line);
        pen(STYLE_PLAIN, "\n");
}

const char *overview_problem(Json *o) {
        Json *errors = json_get(json_get(o, "fleet"), "errors");

        return json_length(errors) > 0 ? json_object_get_string(json_at(errors, 0)) : NULL;
}

static void print_frame(Json *o) {
        size_t width = terminal_width(stdout), n_shown = json_length(json_get(o, "agents"));

        overview_draw_summary(o, width, pen_stdout);
        putchar('\n');
        draw_nodes(json_get(o, "nodes"), width, pen_stdout);
        putchar('\n');
        draw_agents(json_get(o, "agents"), true, width, pen_stdout);
        if (overview_count_agents(o) > n_shown)
                print_note("%zu more agents are not shown.", overview_count_agents(o) - n_shown);
        if (overview_problem(o))
                print_note("The hub: %s", overview_problem(o));
}

static int run_top(const Cli *cli, Error *error) {
        _cleanup_json_ Json *overview = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if (!cli->json && !cli_option(cli, "once") && terminal_is_capable(stdout) && isatty(STDIN_FILENO))
                return hand_over(cli, "nfltr-top", error);
        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = overview_fetch(&hub, WHOLE_LIST, WHOLE_LIST, &overview, error)) < 0)
                return r;

        if (cli->json)
                print_json(overview);
        else
                print_frame(overview);
        return 0;
}

const Verb verb_top = {
        "top",
        "",
        "Watch all nodes and agents: activity, tokens and cost",
        run_top,
        0,
        0,
        OPTIONS({ "once", NULL, "Print one frame and exit, as without a terminal" }),
        .details = "It shows the agents of every hub id, and refreshes once a second. The arrow keys, Page "
                   "Up,\n"
                   "Page Down, Home and End scroll, Tab switches between agents and nodes, and q quits.\n",
};
