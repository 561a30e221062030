/* What is kept once it has been delivered, and what goes. */

#include "hub/engine-private.h"

static bool agent_is_settled(const Agent *agent) {
        const Turn *turn;

        TAILQ_FOREACH(turn, &agent->turns, link)
                if (!turn->outcome || turn->is_owed || !turn->outcome->is_consumed ||
                    (turn->late_outcome && !turn->late_outcome->is_consumed))
                        return false;
        return true;
}

void archive_on_node(Engine *e, Node *node, const char *agent_id) {
        if (node && node->offer) {
                strv_add(&node->archived, agent_id);
                e->writes->save_archived(e->store, node, agent_id, true);
                send_archive(e, node, agent_id);
        }
}

static void archive(Engine *e, Agent *agent) {
        archive_on_node(e, agent_home(agent), agent->id);
        e->writes->delete_agent(e->store, agent);
        e->writes->expire_requests(e->store, e->now, &e->request_cursor);
        model_remove_agent(&e->model, agent);
}

void review_settled(Engine *e, Agent *agent) {
        bool is_settled = agent_is_settled(agent);
        Hub *hub = agent->hub;

        if (EXCHANGE(agent->is_settled, is_settled) == is_settled)
                return;

        if (!is_settled) {
                TAILQ_REMOVE(&hub->settled, agent, settled_link);
                hub->n_settled--;
                return;
        }

        TAILQ_INSERT_TAIL(&hub->settled, agent, settled_link);
        if (++hub->n_settled < SETTLED_AGENTS_KEPT + ARCHIVE_BATCH)
                return;

        while (hub->n_settled > SETTLED_AGENTS_KEPT)
                archive(e, TAILQ_FIRST(&hub->settled));
}

/* The newest stay, since a reader may yet page through them or give them back. */
void forget_old_event(Engine *e, Hub *hub, const Completion *spared) {
        Completion *c;

        if (hub->n_consumed_events <= EVENTS_KEPT)
                return;

        TAILQ_FOREACH(c, &hub->completions, link)
                if (c->event && c->is_consumed && c != spared) {
                        e->writes->delete_event(e->store, c);
                        return model_remove_completion(c);
                }
}
