/* What concerns the agents of all hub ids: one page of the whole fleet, and finding an agent by a prefix. */

#include "base/text.h"
#include "hub/bus.h"
#include "hub/monitors.h"
#include "hub/views.h"

#define OVERVIEW_ROWS_MAX 2000U
#define MATCHES_NAMED_MAX 5

int agent_by_prefix(const Model *model, const Hub *only, const char *typed, Agent **ret, Error *error) {
        _cleanup_free_ char *prefix = text_trimmed(typed);
        _cleanup_buffer_ Buffer matches = {};
        size_t n = 0;
        Agent *agent;
        Hub *hub;

        if ((*ret = model_agent(model, prefix)))
                return 0;

        TAILQ_FOREACH(hub, &model->hubs, link)
                for (agent = TAILQ_FIRST(&hub->agents); agent && (!only || hub == only) && !isempty(prefix);
                     agent = TAILQ_NEXT(agent, link))
                        if (startswith(agent->id, prefix) && n++ < MATCHES_NAMED_MAX)
                                buffer_printf(&matches, "%s%s", n > 1 ? ", " : "", (*ret = agent)->id);

        if (n > 1)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The ids of %zu agents start with %s: %s%s. Give more of the id.", n,
                                 prefix, buffer_string(&matches),
                                 n > MATCHES_NAMED_MAX ? " and others" : "");
        if (!*ret)
                return error_set(
                        error, ERROR_NOT_FOUND,
                        "There is no agent %.40s. See `nfltrctl list`; only the newest %d settled ones "
                        "are kept.",
                        prefix, SETTLED_AGENTS_KEPT);
        return 0;
}

static int method_find_agent(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *prefix;
        Agent *agent;
        Error error;

        int r = sd_bus_message_read(call, "s", &prefix);
        if (r < 0)
                return r;
        if (agent_by_prefix(&((Manager *) userdata)->engine.model, NULL, prefix, &agent, &error) < 0)
                return bus_reply_error(call, &error);
        return sd_bus_reply_method_return(call, "s", agent->id);
}

typedef enum Rank {
        RANK_RUNNING,
        RANK_PENDING,
        RANK_ENDED,
} Rank;

typedef struct Ranked {
        const Agent *agent;
        Rank rank;
        /* Within a rank: those at work oldest first, so that they stay in place, and the rest newest first.
         */
        usec_t order;
} Ranked;

static Ranked rank_agent(const Agent *agent) {
        const Turn *turn = agent_latest_turn(agent);

        if (turn->state == TURN_ENDED)
                return (Ranked) { agent, RANK_ENDED, USEC_INFINITY - turn->last_activity };
        return (Ranked) { agent, turn->state == TURN_RUNNING ? RANK_RUNNING : RANK_PENDING, turn->created };
}

static int compare_rows(const void *left, const void *right) {
        const Ranked *a = left, *b = right;

        if (a->rank != b->rank)
                return a->rank < b->rank ? -1 : 1;
        if (a->order != b->order)
                return a->order < b->order ? -1 : 1;
        return strcmp(a->agent->id, b->agent->id);
}

/* The first rows of many, without sorting them all. */
typedef struct Ranking {
        size_t n_wanted, n;
        /* Room for twice as many. Once it has been cut, nothing behind the last wanted row can count. */
        Ranked *rows;
        bool is_cut;
} Ranking;

static void ranking_cut(Ranking *r) {
        qsort(r->rows, r->n, sizeof(Ranked), compare_rows);
        r->n = MIN(r->n, r->n_wanted);
        r->is_cut = true;
}

static void ranking_add(Ranking *r, Ranked row) {
        if (r->n_wanted == 0 || (r->is_cut && compare_rows(&row, &r->rows[r->n_wanted - 1]) > 0))
                return;

        r->rows[r->n++] = row;
        if (r->n == 2 * r->n_wanted)
                ranking_cut(r);
}

static void ranking_add_ended(Ranking *r, const Hub *hub) {
        const Ranked *last = &r->rows[r->n_wanted - 1];
        const Agent *agent;

        if (r->is_cut && last->rank == RANK_ENDED && USEC_INFINITY - hub->last_activity > last->order)
                return;

        TAILQ_FOREACH(agent, &hub->agents, link)
                if (agent_latest_turn(agent)->state == TURN_ENDED)
                        ranking_add(r, rank_agent(agent));
}

static void set_agents(Json *view, const Model *model, size_t skip, size_t n_max) {
        size_t n_wanted = MIN(skip + n_max, model->n_agents), n_running = 0, n_at_work = 0;
        _cleanup_free_ Ranked *rows = new0(Ranked, 2 * n_wanted + 1);
        Ranking ranking = { n_wanted, .rows = rows };
        Usage usage = {};
        const Turn *turn;
        const Hub *hub;

        TAILQ_FOREACH(hub, &model->hubs, link) {
                usage_add(&usage, hub->usage);
                TAILQ_FOREACH(turn, &hub->open_turns, open_link)
                        if (!TAILQ_NEXT(turn, link)) {
                                n_at_work++;
                                n_running += turn->state == TURN_RUNNING;
                                ranking_add(&ranking, rank_agent(turn->agent));
                        }
        }

        if (n_at_work < n_wanted)
                TAILQ_FOREACH_REVERSE(hub, &model->hubs, HubList, link)
                        ranking_add_ended(&ranking, hub);

        Json *agents = json_set(view, "agents", json_new_array());

        ranking_cut(&ranking);
        for (size_t i = skip; i < ranking.n; i++)
                json_append(agents, view_agent(rows[i].agent));

        json_set_unsigned(view, "agents_running", n_running);
        json_set_unsigned(view, "agents_pending", n_at_work - n_running);
        json_set_unsigned(view, "agents_ended", model->n_agents - n_at_work);
        json_set(view, "usage", view_usage(usage));
}

/* What needs a look comes first: absent nodes, then busy ones. */
static unsigned node_rank(const Node *node) {
        return !node->is_connected ? 0 : node->n_turns + node->offer->foreign_agents > 0 ? 1 : 2;
}

static void set_nodes(Json *view, const Model *model, size_t skip, size_t n_max) {
        Json *nodes = json_set(view, "nodes", json_new_array());
        size_t n = 0, n_connected = 0;
        const Node *node;

        for (unsigned rank = 0; rank <= 2; rank++)
                TAILQ_FOREACH(node, &model->nodes, link) {
                        if (!node->offer || node_rank(node) != rank)
                                continue;
                        n_connected += node->is_connected;
                        if (n++ >= skip && json_length(nodes) < n_max)
                                json_append(nodes, view_node(node));
                }

        json_set_unsigned(view, "nodes_known", n);
        json_set_unsigned(view, "nodes_connected", n_connected);
}

void overview_set_lists(Json *view, const Model *model, size_t n_max) {
        set_nodes(view, model, 0, n_max);
        set_agents(view, model, 0, n_max);
}

/* What may yet give an event or spawn an agent, for each hub id that has any. */
static void set_sources(Json *view, const Model *model) {
        Json *all = json_set(view, "sources", json_new_object());
        const Hub *hub;

        TAILQ_FOREACH(hub, &model->hubs, link) {
                size_t n = hub_count_sources(hub) - hub->n_questions, n_monitors = 0;
                const Monitor *m;

                if (n == 0)
                        continue;

                Json *counts = json_set(all, hub->id, json_new_object());

                TAILQ_FOREACH(m, &hub->monitors, link)
                        n_monitors += m->state != MONITOR_ENDED;
                json_set_unsigned(counts, "monitors", n_monitors);
                json_set_unsigned(counts, "schedules", n - n_monitors - hub->n_hooks);
                json_set_unsigned(counts, "hooks", hub->n_hooks);
        }
}

/* It promises nothing, so it waits for no sync, and watching causes none. */
static int method_overview(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        uint32_t first_node, n_nodes, first_agent, n_agents;
        _cleanup_json_ Json *view = json_new_object();
        const Manager *m = userdata;

        int r = sd_bus_message_read(call, "uuuu", &first_node, &n_nodes, &first_agent, &n_agents);
        if (r < 0)
                return r;

        set_nodes(view, &m->engine.model, first_node, MIN(n_nodes, OVERVIEW_ROWS_MAX));
        set_agents(view, &m->engine.model, first_agent, MIN(n_agents, OVERVIEW_ROWS_MAX));
        set_sources(view, &m->engine.model);
        json_set(view, "fleet", view_fleet(m));
        return bus_reply_json(call, view);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_METHOD("FindAgent", SD_BUS_ARGS("s", prefix), SD_BUS_RESULT("s", agent_id), method_find_agent),
        BUS_METHOD("Overview",
                   SD_BUS_ARGS("u", first_node, "u", max_nodes, "u", first_agent, "u", max_agents),
                   SD_BUS_RESULT("s", result), method_overview),
        SD_BUS_VTABLE_END,
};

int overview_add_methods(sd_bus *bus, Manager *m) {
        return sd_bus_add_object_vtable(bus, NULL, HUB_PATH, HUB_MANAGER_INTERFACE, vtable, m);
}
