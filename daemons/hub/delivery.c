/* From a completion to its one reader: sessions, waits, leases, and what is kept afterwards. */

#include <stdio.h>

#include "base/hub-tools.h"
#include "base/text.h"
#include "hub/engine-private.h"
#include "hub/monitors.h"

#define SESSIONS_PER_PROJECT_MAX 100

void client_init(Client *client) {
        *client = (Client) {};
        random_id_make(client->id);
        TAILQ_INIT(&client->leases);
        TAILQ_INIT(&client->waiters);
}

bool client_may_consume(const Client *client, const Hub *hub) {
        return hub->epoch == 0 || hub->holder == client;
}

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

size_t completion_overhead(const Completion *c) {
        if (c->event)
                return 480 + 2 * strlen(c->error);
        return 620 + 2 * strlen(c->error) + (c->edits.has_patch ? 400 : 0) +
               (c->shows_result ? 2 * c->answer_size : 0);
}

/* Looks for what a waiter can have now, and whether anything else can still come. */
typedef struct Search {
        const Waiter *waiter;
        Batch batch;
        size_t size;
        bool is_worth_waiting;
} Search;

static void consider(Search *s, Completion *c) {
        const Client *client = s->waiter->client;

        if (!c || c->is_consumed || s->batch.has_more)
                return;

        /* Another's lease may yet be released. But two clients that hold some would wait for each other. */
        if (c->lessee && client_may_consume(client, s->waiter->hub)) {
                s->is_worth_waiting |= TAILQ_EMPTY(&client->leases);
                return;
        }

        s->size += completion_overhead(c) + c->answer_size + c->answer_size / 8;
        if (s->batch.n == BATCH_MAX || (s->batch.n > 0 && s->size > REPLY_SIZE_MAX - 4 * KIB))
                s->batch.has_more = true;
        else
                s->batch.completions[s->batch.n++] = c;
}

static int compare_seqs(const void *a, const void *b) {
        uint64_t x = (*(Completion *const *) a)->seq, y = (*(Completion *const *) b)->seq;

        return (x > y) - (x < y);
}

static void search_inbox(Search *s, bool is_for_monitors) {
        for (Completion *c = TAILQ_FIRST(&s->waiter->hub->inbox); c && !s->batch.has_more;
             c = TAILQ_NEXT(c, inbox_link))
                if ((c->event && c->event->kind == SOURCE_MONITOR) == is_for_monitors)
                        consider(s, c);
}

static void search(const Engine *e, Search *s) {
        const Waiter *w = s->waiter;

        if (!w->agent_ids) {
                s->is_worth_waiting =
                        w->hub->n_open_turns > 0 || (!w->is_until_idle && hub_count_sources(w->hub) > 0);
                /* Nothing waits behind a flood of lines. */
                search_inbox(s, false);
                search_inbox(s, true);
        }

        STRV_FOREACH(id, w->agent_ids) {
                const Agent *agent = model_agent(&e->model, *id);

                for (Turn *turn = agent ? TAILQ_FIRST(&agent->turns) : NULL; turn;
                     turn = TAILQ_NEXT(turn, link)) {
                        s->is_worth_waiting |= turn->state != TURN_ENDED;
                        consider(s, turn->outcome);
                        consider(s, turn->late_outcome);
                }
        }
        qsort(s->batch.completions, s->batch.n, sizeof(Completion *), compare_seqs);
}

static void answer(Engine *e, Waiter *w, const Batch *batch, const Error *error) {
        TAILQ_REMOVE(&w->hub->waiters, w, link);
        TAILQ_REMOVE(&w->client->waiters, w, client_link);
        w->client->n_waiters--;
        e->actions->answer(e->userdata, w, batch, error);
}

static void try_answer(Engine *e, Waiter *w) {
        Search s = { w };

        search(e, &s);
        if (s.batch.n == 0 && s.is_worth_waiting)
                return;

        for (size_t i = 0; i < s.batch.n && client_may_consume(w->client, w->hub); i++) {
                Completion *c = s.batch.completions[i];

                /* Stored, so that after a crash too it comes again marked as what it is. */
                completion_set_lessee(c, w->client);
                s.batch.is_redelivered[i] = EXCHANGE(c->was_leased, true);
                e->writes->save_completion(e->store, c);
        }
        answer(e, w, &s.batch, NULL);
}

void serve_waiters(Engine *e, Hub *hub) {
        /* Whoever asked for an agent by name comes before those who take anything. */
        TAILQ_FOREACH_SAFE(w, &hub->waiters, link)
                if (w->agent_ids)
                        try_answer(e, w);
        TAILQ_FOREACH_SAFE(w, &hub->waiters, link)
                if (!w->agent_ids)
                        try_answer(e, w);
}

void file_event(Engine *e, const HubEvent *event, Bytes text, const Error *failure) {
        _cleanup_buffer_ Buffer utf8 = {};
        Hub *hub = event->hub;

        text_append_utf8(&utf8, text);

        Completion *c =
                model_add_completion(&(Completion) { .event = (HubEvent *) event,
                                                     .seq = ++hub->last_seq,
                                                     .answer_size = utf8.size,
                                                     .reason = failure ? failure->code : ERROR_NONE,
                                                     .error = failure ? (char *) failure->message : NULL });

        e->writes->save_hub(e->store, hub);
        e->writes->add_event(e->store, c, buffer_bytes(&utf8));
        e->actions->completed(e->userdata, c);
}

void post_event(Engine *e, const HubEvent *event, Bytes text, const Error *failure) {
        file_event(e, event, text, failure);
        serve_waiters(e, event->hub);
}

/* The newest stay, since a reader may yet page through them or give them back. */
static void forget_old_event(Engine *e, Hub *hub, const Completion *spared) {
        Completion *c;

        if (hub->n_consumed_events <= EVENTS_KEPT)
                return;

        TAILQ_FOREACH(c, &hub->completions, link)
                if (c->event && c->is_consumed && c != spared) {
                        e->writes->delete_event(e->store, c);
                        return model_remove_completion(c);
                }
}

void engine_wait(Engine *e, Waiter *w) {
        TAILQ_INSERT_TAIL(&w->hub->waiters, w, link);
        TAILQ_INSERT_TAIL(&w->client->waiters, w, client_link);
        w->client->n_waiters++;
        try_answer(e, w);
}

void engine_end_wait(Engine *e, Waiter *w, bool has_timed_out) {
        answer(e, w, &(Batch) { .has_timed_out = has_timed_out }, NULL);
}

void engine_acknowledge(Engine *e, Hub *hub, uint64_t seq) {
        Completion *c;

        TAILQ_FOREACH(c, &hub->inbox, inbox_link)
                if (c->seq >= seq)
                        break;
        if (!c || c->seq != seq)
                return;

        if (c->turn)
                turn_reached(e, c->turn, MILESTONE_DELIVERED);
        completion_set_lessee(c, NULL);
        completion_set_consumed(c, true);
        e->writes->save_completion(e->store, c);
        if (c->event && c->event->kind == SOURCE_MONITOR)
                refill_from_monitor(e, c->event);
        if (c->turn)
                review_settled(e, c->turn->agent);
        else
                forget_old_event(e, hub, c);
        serve_waiters(e, hub);
        hooks_may_have_room(e, hub);
}

void engine_release(Engine *e, Hub *hub, Client *client, uint64_t seq) {
        Completion *c;

        TAILQ_FOREACH_REVERSE(c, &hub->completions, CompletionList, link)
                if (c->seq <= seq)
                        break;
        if (!c || c->seq != seq || (c->lessee && c->lessee != client))
                return;

        completion_set_lessee(c, NULL);
        if (c->is_consumed) {
                completion_set_consumed(c, false);
                e->writes->save_completion(e->store, c);
                if (c->turn)
                        review_settled(e, c->turn->agent);
        }
        serve_waiters(e, hub);
}

void engine_client_gone(Engine *e, Client *client, const Error *why) {
        TAILQ_FOREACH_SAFE(w, &client->waiters, client_link)
                answer(e, w, NULL, why);

        if (client->held)
                TAKE_PTR(client->held)->holder = NULL;
        client->description = mfree(client->description);

        for (Completion *c; (c = TAILQ_FIRST(&client->leases));) {
                completion_set_lessee(c, NULL);
                serve_waiters(e, completion_hub(c));
        }
}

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
