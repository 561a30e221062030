/* What an open page is shown. While one is, the hub looks once a second for a change. */

#include "hub/bus.h"
#include "hub/devices-private.h"
#include "hub/petitions.h"
#include "hub/views.h"

#define WATCH_LENGTH USEC_PER_MINUTE
#define SNAPSHOT_INTERVAL USEC_PER_SEC
#define ROWS_MAX 50
#define HUB_IDS_MAX 100
#define RESULTS_MAX 10
#define RESULT_ROOM (2 * KIB)
#define PETITIONS_ROOM (400 * KIB)

/* A node's description and labels can be large, and an envelope cannot. */
static void trim_nodes(Json *nodes) {
        static const char *const kept[] = { "machine", "state", "running_agents", "max_agents", NULL };

        for (size_t i = 0; i < json_length(nodes); i++) {
                Json *brief = json_new_object();

                STRV_FOREACH(key, &kept[0])
                        json_set(brief, *key, json_object_get(json_get(json_at(nodes, i), *key)));
                (void) json_object_array_put_idx(nodes, i, brief);
        }
}

static Json *view_result(const Manager *m, const Completion *c) {
        Json *view = view_completion_heading(c);

        json_set_string(view, "prompt_summary", c->turn->agent->summary);
        json_set_string(view, "error", c->error);
        set_time(view, "ended", c->turn->last_activity);
        view_page(m, view, "text", c->turn, PART_ANSWER, 0, c->answer_size, RESULT_ROOM);
        json_set_bool(view, "truncated", json_get(view, "next_offset"));
        json_object_object_del(view, "next_offset");
        return view;
}

static Json *view_results(const Manager *m) {
        const Completion *newest[RESULTS_MAX + 1], *c;
        Json *results = json_new_array();
        const Hub *hub;
        size_t n = 0;

        TAILQ_FOREACH(hub, &m->engine.model.hubs, link)
                TAILQ_FOREACH_REVERSE(c, &hub->completions, CompletionList, link) {
                        size_t i = n;

                        if (!c->turn || c->is_superseded)
                                continue;
                        for (; i > 0 && newest[i - 1]->turn->last_activity < c->turn->last_activity; i--)
                                newest[i] = newest[i - 1];
                        newest[i] = c;
                        n += n < RESULTS_MAX;
                }

        for (size_t i = 0; i < n; i++)
                json_append(results, view_result(m, newest[i]));
        return results;
}

static Json *petition_for_device(const Petition *p) {
        static const char *const optional[] = { "machine", "agent_id", "tool", "reason", NULL };
        Json *view = view_petition(p);

        set_time(view, "expires", json_get_unsigned(view, "expires_unix_ms") * USEC_PER_MSEC);
        STRV_FOREACH(key, &optional[0])
                if (!json_get(view, *key))
                        json_set(view, *key, NULL);
        return view;
}

static void set_petitions(Json *snapshot, const Manager *m) {
        Json *list = json_set(snapshot, "petitions", json_new_array());
        size_t n_open = 0, size = 0;
        const Petition *p;

        TAILQ_FOREACH(p, &m->engine.model.petitions, link) {
                n_open += petition_is_open(p);
                if (!petition_is_open(p) || size > PETITIONS_ROOM)
                        continue;

                _cleanup_json_ Json *view = petition_for_device(p);

                if ((size += strlen(json_format(view))) <= PETITIONS_ROOM)
                        json_append(list, TAKE_PTR(view));
        }
        json_set_unsigned(snapshot, "petitions_open", n_open);
}

/* Those that a session holds come first. */
static Json *view_hub_ids(const Model *model) {
        Json *ids = json_new_array();
        const Hub *hub;

        for (int is_held = 1; is_held >= 0; is_held--)
                TAILQ_FOREACH(hub, &model->hubs, link)
                        if (!!hub->holder == is_held && json_length(ids) < HUB_IDS_MAX)
                                json_append(ids, json_new_text(bytes_from_string(hub->id)));
        return ids;
}

static Json *snapshot_new(const Manager *m, Key *ret_hash) {
        Json *snapshot = device_message("snapshot");

        json_set_string(snapshot, "mode", remote_mode_name(m->remote_mode));
        json_set(snapshot, "hub_ids", view_hub_ids(&m->engine.model));
        overview_set_lists(snapshot, &m->engine.model, ROWS_MAX);
        trim_nodes(json_get(snapshot, "nodes"));
        json_set(snapshot, "results", view_results(m));
        set_petitions(snapshot, m);
        *ret_hash = sha256(bytes_from_string(json_format(snapshot)));
        return snapshot;
}

static int on_timer(sd_event_source *source, usec_t time, void *userdata) {
        _cleanup_json_ Json *snapshot = NULL;
        usec_t now = steady_now();
        Manager *m = userdata;
        Key hash = {};
        Device *d;

        TAILQ_FOREACH(d, &m->devices->all, link) {
                bool is_behind = postbox_is_sending(d->postbox);

                for (Session *s = d->sessions.all; s < d->sessions.all + SESSIONS_PER_DEVICE_MAX; s++) {
                        if (now >= MIN(s->watched_until, s->end) || m->remote_mode == REMOTE_OFF)
                                continue;

                        snapshot = snapshot ?: snapshot_new(m, &hash);
                        if (!is_behind && !key_equal(&s->last_snapshot, &hash)) {
                                s->last_snapshot = hash;
                                device_send(d, s, snapshot);
                        }
                }
        }

        m->devices->is_watched = snapshot;
        if (snapshot)
                timer_arm(m->daemon->event, &m->devices->snapshot_timer, SNAPSHOT_INTERVAL, on_timer, m);
        return 0;
}

void device_watch(Device *d, Session *session) {
        Manager *m = d->manager;
        _cleanup_json_ Json *snapshot = snapshot_new(m, &session->last_snapshot);

        device_send(d, session, snapshot);
        session->watched_until = steady_now() + WATCH_LENGTH;
        if (!EXCHANGE(m->devices->is_watched, true))
                timer_arm(m->daemon->event, &m->devices->snapshot_timer, SNAPSHOT_INTERVAL, on_timer, m);
}
