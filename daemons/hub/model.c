#include "hub/monitors.h"
#include "hub/petitions.h"

void model_init(Model *model) {
        *model = (Model) {};
        TAILQ_INIT(&model->hubs);
        TAILQ_INIT(&model->hooks);
        TAILQ_INIT(&model->petitions);
        TAILQ_INIT(&model->nodes);
        TAILQ_INIT(&model->queue);
        TAILQ_INIT(&model->doubtful);
}

Hub *model_hub(const Model *model, const char *id) {
        return INDEX_FIND(&model->hubs_by_id, id, Hub, id);
}

Agent *model_agent(const Model *model, const char *id) {
        return INDEX_FIND(&model->agents_by_id, id, Agent, id);
}

Turn *model_turn(const Model *model, const char *id) {
        return INDEX_FIND(&model->turns_by_id, id, Turn, id);
}

Node *model_node(const Model *model, const char *name) {
        return INDEX_FIND(&model->nodes_by_name, name, Node, name);
}

Hub *model_ensure_hub(Model *model, const char *id) {
        Hub *hub = model_hub(model, id);

        if (hub)
                return hub;

        hub = new0(Hub, 1);
        STRING_COPY(hub->id, id);
        TAILQ_INIT(&hub->agents);
        TAILQ_INIT(&hub->settled);
        TAILQ_INIT(&hub->completions);
        TAILQ_INIT(&hub->inbox);
        TAILQ_INIT(&hub->open_turns);
        TAILQ_INIT(&hub->waiters);
        TAILQ_INIT(&hub->monitors);
        TAILQ_INIT(&hub->schedules);
        TAILQ_INSERT_TAIL(&model->hubs, hub, link);
        index_add(&model->hubs_by_id, hub->id);
        model->n_hubs++;
        return hub;
}

Node *model_ensure_node(Model *model, const char *name) {
        Node *node = model_node(model, name);

        if (node)
                return node;

        node = new0(Node, 1);
        STRING_COPY(node->name, name);
        TAILQ_INIT(&node->turns);
        TAILQ_INSERT_TAIL(&model->nodes, node, link);
        index_add(&model->nodes_by_name, node->name);
        return node;
}

Agent *model_add_agent(Model *model, Hub *hub, const char *id, Constraints *constraints,
                       const char *summary) {
        Agent *agent = new0(Agent, 1);

        *agent = (Agent) { .hub = hub,
                           .constraints = EXCHANGE(*constraints, (Constraints) {}),
                           .summary = xstrdup(summary) };
        STRING_COPY(agent->id, id);
        TAILQ_INIT(&agent->turns);
        TAILQ_INSERT_HEAD(&hub->agents, agent, link);
        index_add(&model->agents_by_id, agent->id);
        model->n_agents++;
        return agent;
}

Turn *model_add_turn(Model *model, Agent *agent, const char *id, unsigned number, usec_t created) {
        Turn *turn = new0(Turn, 1);

        *turn = (Turn) { .agent = agent, .number = number, .state = TURN_QUEUED, .created = created };
        turn_set_last_activity(turn, created);
        STRING_COPY(turn->id, id);
        TAILQ_INSERT_TAIL(&agent->turns, turn, link);
        TAILQ_INSERT_TAIL(&model->queue, turn, queue_link);
        TAILQ_INSERT_TAIL(&agent->hub->open_turns, turn, open_link);
        index_add(&model->turns_by_id, turn->id);
        agent->hub->n_open_turns++;
        model->n_open_turns++;
        return turn;
}

void turn_set_state(Model *model, Turn *turn, TurnState state) {
        Hub *hub = turn->agent->hub;

        if (turn->state == state)
                return;
        assert(turn->state != TURN_ENDED);

        if (turn->state == TURN_QUEUED)
                TAILQ_REMOVE(&model->queue, turn, queue_link);
        if (turn->is_doubtful && turn->state < TURN_RUNNING && state >= TURN_RUNNING)
                TAILQ_REMOVE(&model->doubtful, turn, doubt_link);
        /* A refused turn has had its wait. */
        if (state == TURN_QUEUED)
                TAILQ_INSERT_HEAD(&model->queue, turn, queue_link);
        if (state == TURN_ENDED) {
                TAILQ_REMOVE(&hub->open_turns, turn, open_link);
                hub->n_open_turns--;
                model->n_open_turns--;
        }
        turn->state = state;
}

void turn_set_node(Turn *turn, Node *node, bool is_owed) {
        if (turn->is_owed) {
                TAILQ_REMOVE(&turn->node->turns, turn, node_link);
                turn->node->n_turns--;
        }

        turn->node = node;
        turn->is_owed = is_owed;
        if (is_owed) {
                TAILQ_INSERT_TAIL(&node->turns, turn, node_link);
                node->n_turns++;
        }
}

void turn_set_last_activity(Turn *turn, usec_t time) {
        Hub *hub = turn->agent->hub;

        turn->last_activity = time;
        hub->last_activity = MAX(hub->last_activity, time);
}

void turn_reset_hashes(Turn *turn) {
        EVP_MD_CTX_free(turn->patch_hash.context);
        EVP_MD_CTX_free(turn->bundle_hash.context);
        turn->patch_hash = turn->bundle_hash = (RunningHash) {};
}

Completion *model_add_completion(const Completion *template) {
        Completion *c = new0(Completion, 1);

        *c = *template;
        c->error = xstrdup(strempty(template->error));
        c->is_consumed = true;
        if (c->turn)
                *(c->is_superseded ? &c->turn->late_outcome : &c->turn->outcome) = c;
        else {
                *(c->event = new0(HubEvent, 1)) = *template->event;
                c->event->hub->n_consumed_events++;
        }

        /* Events are loaded after all outcomes. */
        Hub *hub = completion_hub(c);
        Completion *before = TAILQ_LAST(&hub->completions, CompletionList);

        while (before && before->seq > c->seq)
                before = TAILQ_PREV(before, CompletionList, link);
        if (before)
                TAILQ_INSERT_AFTER(&hub->completions, before, c, link);
        else
                TAILQ_INSERT_HEAD(&hub->completions, c, link);
        completion_set_consumed(c, template->is_consumed);
        return c;
}

void completion_set_consumed(Completion *c, bool is_consumed) {
        Hub *hub = completion_hub(c);

        if (EXCHANGE(c->is_consumed, is_consumed) == is_consumed)
                return;

        if (c->event)
                hub->n_consumed_events += is_consumed ? 1 : -1;

        if (is_consumed) {
                TAILQ_REMOVE(&hub->inbox, c, inbox_link);
                hub->n_inbox--;
                return;
        }

        Completion *before = TAILQ_LAST(&hub->inbox, CompletionList);
        while (before && before->seq > c->seq)
                before = TAILQ_PREV(before, CompletionList, inbox_link);
        if (before)
                TAILQ_INSERT_AFTER(&hub->inbox, before, c, inbox_link);
        else
                TAILQ_INSERT_HEAD(&hub->inbox, c, inbox_link);
        hub->n_inbox++;
}

void completion_set_lessee(Completion *c, Client *lessee) {
        if (c->lessee)
                TAILQ_REMOVE(&c->lessee->leases, c, lease_link);
        c->lessee = lessee;
        if (lessee)
                TAILQ_INSERT_TAIL(&lessee->leases, c, lease_link);
}

void model_remove_completion(Completion *c) {
        if (!c)
                return;

        completion_set_lessee(c, NULL);
        completion_set_consumed(c, true);
        TAILQ_REMOVE(&completion_hub(c)->completions, c, link);
        completion_hub(c)->n_consumed_events -= c->event != NULL;
        free(c->event);
        free(c->error);
        free(c);
}

Schedule *model_add_schedule(Hub *hub, const char *name, Json *definition) {
        Schedule *s = new0(Schedule, 1);

        *s = (Schedule) { hub, .definition = json_object_get(definition) };
        STRING_COPY(s->name, name);
        TAILQ_INSERT_TAIL(&hub->schedules, s, link);
        hub->n_schedules++;
        return s;
}

void model_remove_schedule(Schedule *s) {
        TAILQ_REMOVE(&s->hub->schedules, s, link);
        s->hub->n_schedules--;
        json_object_put(s->definition);
        free(s);
}

Hook *model_add_hook(Model *model, Hub *hub, const char *name, const char *id, Json *definition) {
        Hook *hook = new0(Hook, 1);

        *hook = (Hook) { hub, .definition = json_object_get(definition), .url = xstrdup("") };
        STRING_COPY(hook->name, name);
        STRING_COPY(hook->id, id);
        TAILQ_INSERT_TAIL(&model->hooks, hook, link);
        model->n_hooks++;
        hub->n_hooks++;
        hub->n_spawning_hooks += json_get(definition, "prompt") != NULL;
        return hook;
}

void model_remove_hook(Model *model, Hook *hook) {
        TAILQ_REMOVE(&model->hooks, hook, link);
        model->n_hooks--;
        hook->hub->n_hooks--;
        hook->hub->n_spawning_hooks -= json_get(hook->definition, "prompt") != NULL;
        json_object_put(hook->definition);
        free(hook->url);
        free(hook);
}

Hook *model_hook(const Model *model, const char *id) {
        Hook *hook;

        TAILQ_FOREACH(hook, &model->hooks, link)
                if (streq(hook->id, id))
                        break;
        return hook;
}

Monitor *model_add_monitor(Model *model, const Monitor *template) {
        Monitor *m = new0(Monitor, 1);

        *m = *template;
        json_object_get(m->definition);
        TAILQ_INSERT_TAIL(&m->hub->monitors, m, link);
        index_add(&model->monitors_by_turn, m->turn_id);
        m->hub->n_monitors++;
        return m;
}

void model_remove_monitor(Model *model, Monitor *m) {
        TAILQ_REMOVE(&m->hub->monitors, m, link);
        index_remove(&model->monitors_by_turn, m->turn_id);
        m->hub->n_monitors--;
        json_object_put(m->definition);
        free(m);
}

static size_t count_sources(const Hub *hub, bool counts_spawners) {
        size_t n = hub->n_questions + hub->n_hooks - (counts_spawners ? 0 : hub->n_spawning_hooks);
        const Monitor *m;
        const Schedule *s;

        TAILQ_FOREACH(m, &hub->monitors, link)
                n += m->state != MONITOR_ENDED;
        TAILQ_FOREACH(s, &hub->schedules, link)
                n += s->next > 0 && (counts_spawners || !json_get(s->definition, "prompt"));
        return n;
}

size_t hub_count_sources(const Hub *hub) {
        return count_sources(hub, true);
}

size_t hub_count_event_sources(const Hub *hub) {
        return count_sources(hub, false);
}

size_t hub_count_unread(const Hub *hub, SourceKind kind, const char *source) {
        const Completion *c;
        size_t n = 0;

        TAILQ_FOREACH(c, &hub->inbox, inbox_link)
                n += c->event && c->event->kind == kind && streq(c->event->source, source);
        return n;
}

void model_remove_agent(Model *model, Agent *agent) {
        Hub *hub = agent->hub;

        TAILQ_FOREACH_SAFE(turn, &agent->turns, link) {
                turn_set_state(model, turn, TURN_ENDED);
                turn_set_node(turn, NULL, false);
                model_remove_completion(turn->outcome);
                model_remove_completion(turn->late_outcome);
                index_remove(&model->turns_by_id, turn->id);
                turn_reset_hashes(turn);
                free(turn->activity);
                strv_free(turn->messages);
                free(turn->stop_message);
                free(turn);
        }

        if (agent->is_settled) {
                TAILQ_REMOVE(&hub->settled, agent, settled_link);
                hub->n_settled--;
        }
        TAILQ_REMOVE(&hub->agents, agent, link);
        index_remove(&model->agents_by_id, agent->id);
        model->n_agents--;
        constraints_done(&agent->constraints);
        free(agent->summary);
        free(agent);
}

void model_done(Model *model) {
        TAILQ_FOREACH_SAFE(petition, &model->petitions, link)
                model_remove_petition(model, petition);
        TAILQ_FOREACH_SAFE(hook, &model->hooks, link)
                model_remove_hook(model, hook);
        TAILQ_FOREACH_SAFE(hub, &model->hubs, link) {
                TAILQ_FOREACH_SAFE(agent, &hub->agents, link)
                        model_remove_agent(model, agent);
                TAILQ_FOREACH_SAFE(monitor, &hub->monitors, link)
                        model_remove_monitor(model, monitor);
                TAILQ_FOREACH_SAFE(event, &hub->completions, link)
                        model_remove_completion(event);
                TAILQ_FOREACH_SAFE(schedule, &hub->schedules, link)
                        model_remove_schedule(schedule);
                index_remove(&model->hubs_by_id, hub->id);
                free(hub->session_id);
                free(hub->session_process);
                free(hub);
        }
        TAILQ_FOREACH_SAFE(node, &model->nodes, link) {
                index_remove(&model->nodes_by_name, node->name);
                proto_free(node->offer);
                strv_free(node->archived);
                free(node);
        }
        model_init(model);
}

Node *agent_home(const Agent *agent) {
        const Turn *turn;

        TAILQ_FOREACH_REVERSE(turn, &agent->turns, TurnList, link)
                if (turn->node)
                        return turn->node;
        return NULL;
}

int agent_find_turn(const Agent *agent, uint64_t number, Part part, Turn **ret, Error *error) {
        bool is_edit = part == PART_PATCH || part == PART_BUNDLE;

        TAILQ_FOREACH_REVERSE(*ret, &agent->turns, TurnList, link) {
                const Completion *c = (*ret)->late_outcome ?: (*ret)->outcome;

                if ((number == 0 || (*ret)->number == number) && (!is_edit || (c && c->edits.has_patch)))
                        return 0;
                if (number == 0 && c && c->edits.is_collected)
                        break;
        }

        if (is_edit)
                return error_set(error, ERROR_NOT_FOUND,
                                 "The agent %s has returned no edits. It may have made none or undone them, "
                                 "be at work still, or lack mutates_workspace.",
                                 agent->id);
        return error_set(error, ERROR_NOT_FOUND, "The agent %s has no such turn. Its latest is %u.",
                         agent->id, agent_latest_turn(agent)->number);
}

int part_from_name(const char *name, Part *ret) {
        static const char *const names[_PART_MAX] = { "answer", "log", "patch", "bundle" };

        for (*ret = 0; *ret < _PART_MAX; (*ret)++)
                if (streq(names[*ret], name))
                        return 0;
        return -EINVAL;
}

void usage_add(Usage *total, Usage more) {
        total->tokens += more.tokens;
        total->cost_usd += more.cost_usd;
        total->cost_unreported |= more.cost_unreported;
}

Usage agent_usage(const Agent *agent) {
        const Turn *turn;
        Usage total = {};

        TAILQ_FOREACH(turn, &agent->turns, link)
                usage_add(&total, turn->usage);
        return total;
}

unsigned node_free_slots(const Node *node) {
        if (!node->is_connected || node->is_full || node->offer->is_draining)
                return 0;

        unsigned n_used = node->n_turns + node->offer->foreign_agents;
        return n_used < node->offer->max_agents ? node->offer->max_agents - n_used : 0;
}
