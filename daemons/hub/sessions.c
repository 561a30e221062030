/* Which session holds which hub id. */

#include "base/hub-tools.h"
#include "hub/engine-private.h"

#define SESSIONS_PER_PROJECT_MAX 100

static bool is_same_session(const Hub *hub, const Attachment *a) {
        return hub && streq(strempty(hub->session_id), a->session_id);
}

static bool is_held(const Hub *hub, const Attachment *a) {
        return hub &&
               (hub->holder || (hub->may_be_held && a->is_alive && a->is_alive(hub->session_process)));
}

static int claim_on(const Hub *hub, const Attachment *a) {
        if (is_same_session(hub, a))
                return 3;
        if (is_held(hub, a))
                return 0;
        return hub && hub->n_inbox + hub->n_open_turns + hub_count_sources(hub) > 0 ? 2 : 1;
}

/* Of ID, ID-2, ID-3 and so on: the one that this session had, or else the first free one that has results to
 * deliver, or else the first free one. */
static void choose_hub_id(const Engine *e, const Attachment *a, char ret[static NAME_SIZE]) {
        int best = 0;

        string_copy(ret, NAME_SIZE, a->hub_id);
        for (int i = 1; i <= SESSIONS_PER_PROJECT_MAX && !a->is_exact; i++) {
                _cleanup_free_ char *id = i == 1 ? xstrdup(a->hub_id) : xasprintf("%.58s-%d", a->hub_id, i);
                int claim = claim_on(model_hub(&e->model, id), a);

                if (claim > best) {
                        best = claim;
                        string_copy(ret, NAME_SIZE, id);
                }
        }
}

int engine_attach(Engine *e, Client *client, const Attachment *a, Error *error) {
        static const Error fenced = { ERROR_HUB_FENCED, "A newer connection has taken this hub id over." };
        char id[NAME_SIZE];
        Hub *hub;

        if (client->held)
                return 0;
        if (isempty(a->session_id) || !name_is_valid(a->hub_id) || streq(a->hub_id, CLI_HUB_ID))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A session needs a session id, and a hub id other than " CLI_HUB_ID
                                 " of " NAME_RULE ".");

        choose_hub_id(e, a, id);
        if (engine_hub(e, id, &hub, error) < 0)
                return -EINVAL;
        if (client->is_fenced || (a->epoch != 0 && a->epoch < hub->epoch))
                return error_copy(error, &fenced);
        if (is_held(hub, a) && !is_same_session(hub, a))
                return error_set(error, ERROR_HUB_ID_HELD,
                                 "The hub id %s is held by %s. End that session, or use another id.",
                                 hub->id, hub->holder ? hub->holder->description : hub->session_process);

        if (hub->holder) {
                hub->holder->is_fenced = true;
                e->actions->fence(e->userdata, hub->holder, hub);
                engine_client_gone(e, hub->holder, &fenced);
        }

        hub->holder = client;
        hub->epoch = a->epoch ?: hub->epoch + 1;
        string_replace(&hub->session_id, a->session_id);
        string_replace(&hub->session_process, a->process);
        hub->may_be_held = false;
        client->held = hub;
        string_replace(&client->description, a->description);
        e->writes->save_hub(e->store, hub);
        return 0;
}
