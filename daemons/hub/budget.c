/* Caps on what an agent, and all agents of a hub id, may use. */

#include <inttypes.h>

#include "hub/engine-private.h"

static int check(Budget budget, Usage used, const char *whose, Error *error) {
        if (budget.max_tokens > 0 && used.tokens >= budget.max_tokens)
                return error_set(error, ERROR_BUDGET_EXCEEDED,
                                 "The %s has used %" PRIu64 " tokens, and its budget is %" PRIu64 ".", whose,
                                 used.tokens, budget.max_tokens);
        if (budget.max_usd > 0 && used.cost_usd >= budget.max_usd)
                return error_set(error, ERROR_BUDGET_EXCEEDED,
                                 "The %s has spent %g USD, and its budget is %g.", whose, used.cost_usd,
                                 budget.max_usd);
        return 0;
}

int check_hub_budget(const Hub *hub, Error *error) {
        return check(hub->budget, hub->usage, "hub id", error);
}

int check_agent_budget(const Agent *agent, Error *error) {
        int r = check(agent->constraints.budget, agent_usage(agent), "agent", error);

        return r < 0 ? r : check_hub_budget(agent->hub, error);
}

/* Zero would mean no limit, so a budget that is spent leaves the least there is. */
static void narrow(Budget *left, Budget budget, Usage used) {
        uint64_t tokens = budget.max_tokens > used.tokens ? budget.max_tokens - used.tokens : 1;
        double usd = MAX(budget.max_usd - used.cost_usd, 1e-6);

        if (budget.max_tokens > 0 && (left->max_tokens == 0 || tokens < left->max_tokens))
                left->max_tokens = tokens;
        if (budget.max_usd > 0 && (left->max_usd <= 0 || usd < left->max_usd))
                left->max_usd = usd;
}

Budget budget_left(const Agent *agent) {
        Budget left = {};

        narrow(&left, agent->constraints.budget, agent_usage(agent));
        narrow(&left, agent->hub->budget, agent->hub->usage);
        return left;
}

void enforce_hub_budget(Engine *e, Hub *hub) {
        Error error;

        if (check_hub_budget(hub, &error) >= 0)
                return;

        TAILQ_FOREACH_SAFE(turn, &hub->open_turns, open_link)
                engine_stop(e, turn->agent, error.code, error.message);
}

int engine_set_budget(Engine *e, Hub *hub, Budget budget, Error *error) {
        int r = budget_verify(budget, error);

        if (r < 0 || (budget.max_tokens == hub->budget.max_tokens && budget.max_usd == hub->budget.max_usd))
                return r;

        hub->budget = budget;
        e->writes->save_hub(e->store, hub);
        enforce_hub_budget(e, hub);
        return 0;
}
