#include <inttypes.h>

#include "base/parse.h"
#include "nfltrctl/fleet-tables.h"

char *format_tokens(Json *usage) {
        uint64_t n = json_get_unsigned(usage, "tokens");

        if (n < 10000)
                return xasprintf("%" PRIu64, n);
        return n < 999950 ? xasprintf("%.1fk", (double) n / 1e3) : xasprintf("%.1fM", (double) n / 1e6);
}

char *format_cost(Json *usage, bool is_running) {
        return xasprintf("$%.2f%s", json_get_double(usage, "cost_usd"),
                         is_running || json_get_bool(usage, "cost_unreported") ? "+" : "");
}

static char *describe_age(const char *timestamp) {
        struct tm tm = {};

        if (!timestamp || !strptime(timestamp, "%FT%TZ", &tm))
                return xstrdup("");

        usec_t age = usec_until(clock_now(CLOCK_REALTIME), (usec_t) timegm(&tm) * USEC_PER_SEC);
        _cleanup_free_ char *duration = format_duration(age);

        return age < USEC_PER_SEC ? xstrdup("now") : xasprintf("%s ago", duration);
}

static const char *describe_activity(Json *agent) {
        if (json_string_is(agent, "status", "running"))
                return json_get_string(agent, "progress");
        if (json_string_is(agent, "status", "pending"))
                return json_get_string(agent, "machine") ? "Starting" : "Waiting for a node";
        return json_get_string(agent, "reason");
}

static void add_agent(Table *table, Json *agent, bool is_overview) {
        Json *usage = json_get(agent, "usage");
        bool has_usage = json_get_unsigned(usage, "tokens") > 0;
        _cleanup_free_ char *age = describe_age(json_get_string(agent, "last_activity"));
        _cleanup_free_ char *tokens = format_tokens(usage),
                            *cost = format_cost(usage, json_string_is(agent, "status", "running"));

        table_add(table, (const char *[]) {
                                 json_get_string(agent, "agent_id"),
                                 is_overview ? json_get_string(agent, "hub_id") : NULL,
                                 json_get_string(agent, "status"),
                                 json_get_string(agent, "machine"),
                                 age,
                                 has_usage ? tokens : NULL,
                                 has_usage ? cost : NULL,
                                 json_get_string(agent, "prompt_summary"),
                                 is_overview ? describe_activity(agent) : NULL,
                         });
}

void draw_agents(Json *agents, bool is_overview, size_t width, Pen pen) {
        static const Column columns[] = {
                { "AGENT" },
                { "HUB-ID", 12, 5, .is_optional = true },
                { "STATUS", .is_state = true },
                { "MACHINE", 12, 1 },
                { "ACTIVE", 0, 6, .is_number = true },
                { "TOKENS", 0, 3, .is_number = true, .is_optional = true },
                { "COST", 0, 2, .is_number = true, .is_optional = true },
                { "PROMPT", 13 },
                { "ACTIVITY", 13, .is_optional = true },
                {},
        };
        _cleanup_(table_done) Table table = table_new(columns);

        for (size_t i = 0; i < json_length(agents); i++)
                add_agent(&table, json_at(agents, i), is_overview);
        table_draw(&table, width, pen);
}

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
                  (const char *[]) { json_get_string(node, "machine"), state, agents,
                                     buffer_string(&flavors), buffer_string(&labels),
                                     buffer_string(&repositories), json_get_string(node, "description") });
}

void draw_nodes(Json *nodes, size_t width, Pen pen) {
        static const Column columns[] = {
                { "MACHINE", 24 },
                { "STATE", .is_state = true },
                { "AGENTS", .is_number = true },
                { "HARNESSES", 17, 1 },
                { "LABELS", 12, 2, .is_optional = true },
                { "REPOSITORIES", 16, 3, .is_optional = true },
                { "DESCRIPTION", 12, 4, .is_optional = true },
                {},
        };
        _cleanup_(table_done) Table table = table_new(columns);

        for (size_t i = 0; i < json_length(nodes); i++)
                add_node(&table, json_at(nodes, i));
        table_draw(&table, width, pen);
}
