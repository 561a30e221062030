/* The hub tools: from checked arguments to the engine, and from the engine to a result. */

#include "base/text.h"
#include "hub/bus.h"
#include "hub/inspection.h"
#include "hub/page.h"
#include "hub/views.h"

#define PENDING_LISTED_MAX 100
#define WAITS_PER_CLIENT_MAX 256

typedef struct Wait {
        Waiter waiter;
        Manager *manager;
        sd_bus_message *call;
        sd_event_source *timeout;
} Wait;

static int reply_with_fleet(Manager *m, sd_bus_message *call, Json *result) {
        json_set(result, "fleet", view_fleet(m));
        (void) manager_reply_json(m, call, result);
        return 0;
}

/* Spawn and Wait answer in plain values, for scripts that cannot parse JSON. */
static bool wants_values(sd_bus_message *call) {
        return sd_bus_message_is_method_call(call, NULL, "Spawn") ||
               sd_bus_message_is_method_call(call, NULL, "Wait");
}

int find_agent(const ToolCall *t, const char *typed, Agent **ret, Error *error) {
        if (agent_by_prefix(&t->engine->model, t->hub, typed, ret, error) < 0)
                return -ENOENT;
        if ((*ret)->hub != t->hub)
                return error_set(error, ERROR_NOT_FOUND, "The agent %s belongs to the hub id %s, not %s.",
                                 (*ret)->id, (*ret)->hub->id, t->hub->id);
        return 0;
}

static int spawn_agent(const ToolCall *t, Error *error) {
        Spawn spawn = { json_get_bytes(t->arguments, "prompt"), json_get(t->arguments, "constraints"),
                        json_get_string(t->arguments, "request_id") };
        char id[AGENT_ID_SIZE];

        if (member_require_joined(&t->manager->member, error) < 0 ||
            engine_spawn(t->engine, t->hub, &spawn, id, error) < 0)
                return -EINVAL;

        if (wants_values(t->call)) {
                _cleanup_free_ char *path = bus_object_path(HUB_AGENTS_PATH, id);

                (void) manager_reply_values(t->manager, t->call, "so", id, path);
                return 0;
        }

        const Agent *agent = model_agent(&t->engine->model, id);
        Json *result = json_new_object();

        json_set_string(result, "agent_id", id);
        json_set_string(result, "status", agent ? turn_status(agent_latest_turn(agent)) : "archived");
        return reply_with_fleet(t->manager, t->call, result);
}

static int spawn_agents(const ToolCall *t, Error *error) {
        const char *request_id = json_get_string(t->arguments, "request_id");
        Json *prompts = json_get(t->arguments, "prompts");
        char ids[SPAWN_BATCH_MAX][AGENT_ID_SIZE];
        _cleanup_strv_ char **request_ids = NULL;
        size_t n = json_length(prompts);
        Spawn spawns[SPAWN_BATCH_MAX];

        if (n == 0 || n > SPAWN_BATCH_MAX)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Give 1 to %d prompts.", SPAWN_BATCH_MAX);

        for (size_t i = 0; i < n; i++) {
                strv_take(&request_ids,
                          isempty(request_id) ? xstrdup("") : xasprintf("%s\n%zu", request_id, i));
                spawns[i] = (Spawn) { bytes_from_string(json_object_get_string(json_at(prompts, i))),
                                      json_get(t->arguments, "constraints"), request_ids[i] };
        }
        if (member_require_joined(&t->manager->member, error) < 0 ||
            engine_spawn_all(t->engine, t->hub, spawns, n, ids, error) < 0)
                return -EINVAL;

        Json *result = json_new_object(), *agent_ids = json_set(result, "agent_ids", json_new_array());
        for (size_t i = 0; i < n; i++)
                json_append(agent_ids, json_new_text(bytes_from_string(ids[i])));
        return reply_with_fleet(t->manager, t->call, result);
}

static int send_message(const ToolCall *t, Error *error) {
        PastRequest sent;
        Agent *agent;

        if (find_agent(t, json_get_string(t->arguments, "agent_id"), &agent, error) < 0 ||
            engine_send(t->engine, agent, json_get_bytes(t->arguments, "text"),
                        json_get_string(t->arguments, "request_id"), &sent, error) < 0)
                return -EINVAL;

        Json *result = json_new_object();

        json_set_string(result, "agent_id", agent->id);
        json_set_string(result, "mode", sent.is_steer ? "steer" : "continue");
        json_set_unsigned(result, "turn", sent.turn);
        return tool_reply(t, result);
}

static void set_pending(Json *result, const Model *model, const Waiter *w) {
        Json *pending = json_set(result, "pending", json_new_array());
        size_t n = w->agent_ids ? 0 : w->hub->n_open_turns;

        STRV_FOREACH(id, w->agent_ids) {
                const Agent *agent = model_agent(model, *id);

                if (agent && agent_latest_turn(agent)->state != TURN_ENDED && n++ < PENDING_LISTED_MAX)
                        json_append(pending, json_new_text(bytes_from_string(*id)));
        }

        for (const Turn *turn = w->agent_ids ? NULL : TAILQ_FIRST(&w->hub->open_turns);
             turn && json_length(pending) < PENDING_LISTED_MAX; turn = TAILQ_NEXT(turn, open_link))
                json_append(pending, json_new_text(bytes_from_string(turn->agent->id)));

        json_set_unsigned(result, "pending_count", n);
}

static Json *view_batch(const Manager *m, const Waiter *w, const Batch *batch) {
        Json *result = json_new_object(), *completions = json_set(result, "completions", json_new_array());
        Json *events = json_set(result, "events", json_new_array());
        ssize_t room = LIST_SIZE_MAX;

        for (size_t i = 0; i < batch->n; i++)
                room -= (ssize_t) completion_overhead(batch->completions[i]);

        for (size_t i = 0; i < batch->n; i++) {
                const Completion *c = batch->completions[i];
                Json *view = (c->event ? view_event : view_completion)(m, c, batch->is_redelivered[i],
                                                                       MAX(room, 0));

                json_append(c->event ? events : completions, view);
                if (i + 1 < batch->n)
                        room -= (ssize_t) strlen(
                                json_format(json_get(view, "text") ?: json_get(view, "partial_answer")));
        }

        json_set_bool(result, "more", batch->has_more);
        set_pending(result, &m->engine.model, w);
        json_set_bool(result, "timed_out", batch->has_timed_out);
        return result;
}

static void reply_with_first(const Wait *w, const Batch *batch) {
        const Completion *c = batch->completions[0];

        if (batch->n > 0)
                (void) manager_reply_values(w->manager, w->call, "tuss", c->seq, c->turn->number,
                                            state_name(c->state), error_name(c->reason));
        else
                (void) manager_reply_values(w->manager, w->call, "tuss", UINT64_C(0), 0,
                                            batch->has_timed_out ? "timed_out" : "none", "");
}

void tools_answer_wait(void *userdata, Waiter *waiter, const Batch *batch, const Error *error) {
        Wait *w = container_of(waiter, Wait, waiter);

        if (error)
                (void) bus_reply_error(w->call, error);
        else if (wants_values(w->call))
                reply_with_first(w, batch);
        else
                (void) reply_with_fleet(w->manager, w->call, view_batch(w->manager, waiter, batch));

        sd_event_source_disable_unref(w->timeout);
        sd_bus_message_unref(w->call);
        strv_free(waiter->agent_ids);
        free(w);
}

void tools_cancel_wait(Engine *e, Client *client, uint64_t cookie) {
        TAILQ_FOREACH_SAFE(waiter, &client->waiters, client_link) {
                uint64_t own;

                if (sd_bus_message_get_cookie(container_of(waiter, Wait, waiter)->call, &own) >= 0 &&
                    own == cookie)
                        engine_end_wait(e, waiter, false);
        }
}

static int on_wait_timeout(sd_event_source *source, usec_t now, void *userdata) {
        Wait *w = userdata;

        engine_end_wait(manager_engine(w->manager), &w->waiter, true);
        return 0;
}

static int wait_for_agents(const ToolCall *t, Error *error) {
        Json *ids = json_get(t->arguments, "agent_ids"), *ack = json_get(t->arguments, "ack");
        uint64_t timeout_ms = json_get(t->arguments, "timeout_ms") ?
                                      json_get_unsigned(t->arguments, "timeout_ms") :
                                      WAIT_TIMEOUT_DEFAULT_MS;
        _cleanup_strv_ char **agent_ids = NULL;
        Agent *agent;

        if (t->client->n_waiters >= WAITS_PER_CLIENT_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "%d of your waits are pending already.",
                                 WAITS_PER_CLIENT_MAX);

        for (size_t i = 0; i < json_length(ids); i++) {
                if (find_agent(t, json_object_get_string(json_at(ids, i)), &agent, error) < 0)
                        return -ENOENT;
                if (!strv_contains(agent_ids, agent->id))
                        strv_add(&agent_ids, agent->id);
        }

        for (size_t i = 0; i < json_length(ack) && client_may_consume(t->client, t->hub); i++)
                engine_acknowledge(t->engine, t->hub, json_object_get_uint64(json_at(ack, i)));

        Wait *w = new0(Wait, 1);

        *w = (Wait) { { t->hub, t->client, TAKE_PTR(agent_ids), json_get_bool(t->arguments, "until_idle") },
                      t->manager,
                      sd_bus_message_ref(t->call) };
        timer_arm(t->manager->daemon->event, &w->timeout, timeout_ms * USEC_PER_MSEC, on_wait_timeout, w);
        engine_wait(t->engine, &w->waiter);
        return 0;
}

static int get_result(const ToolCall *t, Error *error) {
        Agent *agent;
        Turn *turn;
        Part part;

        (void) part_from_name(json_get_string(t->arguments, "part") ?: "answer", &part);

        if (find_agent(t, json_get_string(t->arguments, "agent_id"), &agent, error) < 0 ||
            agent_find_turn(agent, json_get_unsigned(t->arguments, "turn"), part, &turn, error) < 0)
                return -ENOENT;

        Json *result = json_new_object();

        view_page(t->manager, result, "text", turn, part, json_get_unsigned(t->arguments, "offset"),
                  turn->sizes[part], LIST_SIZE_MAX);
        json_set_unsigned(result, "total_bytes", turn->sizes[part]);
        return tool_reply(t, result);
}

static int get_event(const ToolCall *t, Error *error) {
        uint64_t seq = json_get_unsigned(t->arguments, "seq");
        const Completion *c;

        TAILQ_FOREACH(c, &t->hub->completions, link)
                if (c->seq == seq && c->event)
                        break;
        if (!c)
                return error_set(error, ERROR_NOT_FOUND,
                                 "The hub id %s has no such event. Of those that were delivered, it keeps "
                                 "the latest %d.",
                                 t->hub->id, EVENTS_KEPT);

        Json *result = json_new_object();

        json_set_string(result, "kind", source_kind_name(c->event->kind));
        view_event_page(t->manager, result, c, json_get_unsigned(t->arguments, "offset"), LIST_SIZE_MAX);
        return tool_reply(t, result);
}

static int stop_agent(const ToolCall *t, Error *error) {
        const char *reason = json_get_string(t->arguments, "reason");
        Agent *agent;

        if (find_agent(t, json_get_string(t->arguments, "agent_id"), &agent, error) < 0)
                return -ENOENT;

        engine_stop(t->engine, agent, ERROR_STOPPED, isempty(reason) ? "The agent was stopped." : reason);
        return tool_reply(t, view_agent(agent));
}

static int list_agents(const ToolCall *t, Error *error) {
        const char *after = json_get_string(t->arguments, "after");
        Agent *agent = TAILQ_FIRST(&t->hub->agents);

        if (!isempty(after)) {
                if (find_agent(t, after, &agent, error) < 0)
                        return -ENOENT;
                agent = TAILQ_NEXT(agent, link);
        }

        Page page = page_new("agents");
        while (agent && page_add(&page, agent->id, view_agent(agent)))
                agent = TAILQ_NEXT(agent, link);

        json_set(page.result, "usage", view_usage(t->hub->usage));
        return reply_with_fleet(t->manager, t->call, page.result);
}

static int list_nodes(const ToolCall *t, Error *error) {
        const char *after = json_get_string(t->arguments, "after");
        const Node *node = TAILQ_FIRST(&t->engine->model.nodes);

        if (!isempty(after)) {
                node = model_node(&t->engine->model, after);
                if (!node)
                        return error_set(error, ERROR_NOT_FOUND, "There is no node %.70s.", after);
                node = TAILQ_NEXT(node, link);
        }

        Page page = page_new("nodes");
        while (node && (!node->offer || page_add(&page, node->name, view_node(node))))
                node = TAILQ_NEXT(node, link);
        return reply_with_fleet(t->manager, t->call, page.result);
}

static int list_worker_peers(const ToolCall *t, Error *error) {
        const char *after = json_get_string(t->arguments, "after");
        const Turn *last = isempty(after) ? NULL : model_turn(&t->engine->model, after);
        /* If that one has ended since, the list starts over. */
        const Turn *turn = last && last->state != TURN_ENDED && last->agent->hub == t->hub ?
                                   TAILQ_NEXT(last, open_link) :
                                   TAILQ_FIRST(&t->hub->open_turns);
        Page page = page_new("workers");

        for (; turn; turn = TAILQ_NEXT(turn, open_link))
                if (turn->state == TURN_RUNNING && turn->node->is_connected &&
                    !page_add(&page, turn->id, view_worker(turn)))
                        break;

        return tool_reply(t, page.result);
}

int tools_call(ToolId tool, const ToolCall *t, Error *error) {
        static int (*const handlers[_TOOL_MAX])(const ToolCall *, Error *) = {
                [TOOL_SPAWN_AGENT] = spawn_agent,
                [TOOL_SPAWN_AGENTS] = spawn_agents,
                [TOOL_SEND_MESSAGE] = send_message,
                [TOOL_WAIT_FOR_AGENTS] = wait_for_agents,
                [TOOL_GET_RESULT] = get_result,
                [TOOL_GET_EVENT] = get_event,
                [TOOL_STOP_AGENT] = stop_agent,
                [TOOL_LIST_AGENTS] = list_agents,
                [TOOL_LIST_NODES] = list_nodes,
                [TOOL_LIST_WORKER_PEERS] = list_worker_peers,
                [TOOL_CREATE_SCHEDULE] = create_schedule,
                [TOOL_DELETE_SCHEDULE] = remove_schedule,
                [TOOL_LIST_SCHEDULES] = list_schedules,
                [TOOL_CREATE_HOOK] = create_hook,
                [TOOL_REVOKE_HOOK] = revoke_hook,
                [TOOL_LIST_HOOKS] = list_hooks,
                [TOOL_ASK_OWNER] = ask_owner,
                [TOOL_REQUEST_APPROVAL] = request_approval,
                [TOOL_START_MONITOR] = start_monitor,
                [TOOL_STOP_MONITOR] = stop_monitor,
                [TOOL_LIST_MONITORS] = list_monitors,
                [TOOL_LIST_FILES] = list_files,
                [TOOL_READ_FILE] = read_workspace_file,
        };

        return handlers[tool](t, error);
}
