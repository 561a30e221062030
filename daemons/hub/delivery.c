/* From a completion to its one reader: waits and leases. */

#include "base/hub-tools.h"
#include "base/text.h"
#include "hub/engine-private.h"
#include "hub/monitors.h"

void client_init(Client *client) {
        *client = (Client) {};
        random_id_make(client->id);
        TAILQ_INIT(&client->leases);
        TAILQ_INIT(&client->waiters);
}

bool client_may_consume(const Client *client, const Hub *hub) {
        return hub->epoch == 0 || hub->holder == client;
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

void engine_fail_waits(Engine *e, const Error *why) {
        Hub *hub;

        TAILQ_FOREACH(hub, &e->model.hubs, link)
                TAILQ_FOREACH_SAFE(w, &hub->waiters, link)
                        answer(e, w, NULL, why);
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
