/* PeekInbox: for whatever wants to know that a completion is there, and must not take it. */

#include "hub/bus.h"
#include "hub/views.h"

#define PEEKS_MAX 4096
#define LISTED_MAX 100

typedef struct Peek {
        Manager *manager;
        TAILQ_ENTRY(Peek) link;
        const Client *client;
        const Hub *hub;
        uint64_t after_seq;
        sd_bus_message *call;
        sd_event_source *timeout;
} Peek;

static void peek_free(Peek *p) {
        TAILQ_REMOVE(&p->manager->peeks, p, link);
        p->manager->n_peeks--;
        sd_event_source_disable_unref(p->timeout);
        sd_bus_message_unref(p->call);
        free(p);
}

static void try_answer(Peek *p, bool has_timed_out) {
        _cleanup_json_ Json *view = json_new_object();
        Json *listed = json_set(view, "undelivered", json_new_array());

        for (const Completion *c = TAILQ_FIRST(&p->hub->inbox); c && json_length(listed) < LISTED_MAX;
             c = TAILQ_NEXT(c, inbox_link))
                if (c->seq > p->after_seq && !c->lessee)
                        json_append(listed, view_completion_heading(c));

        if (json_length(listed) == 0 && p->hub->n_open_turns + hub_count_event_sources(p->hub) > 0 &&
            !has_timed_out)
                return;

        json_set_string(view, "hub_id", p->hub->id);
        json_set_unsigned(view, "last_seq", p->hub->last_seq);
        json_set_unsigned(view, "pending_count", p->hub->n_open_turns);
        json_set_unsigned(view, "source_count", hub_count_event_sources(p->hub));
        json_set_unsigned(view, "undelivered_count", p->hub->n_inbox);
        (void) manager_reply_json(p->manager, p->call, TAKE_PTR(view));
        peek_free(p);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        try_answer(userdata, true);
        return 0;
}

int inbox_peek(const ToolCall *t, uint64_t after_seq, uint64_t timeout_ms, Error *error) {
        Manager *m = t->manager;

        if (m->n_peeks >= PEEKS_MAX || timeout_ms > WAIT_TIMEOUT_MAX_MS)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "At most %d callers may peek at once, for up to 10 minutes.", PEEKS_MAX);

        Peek *p = new0(Peek, 1);

        *p = (Peek) { m, .client = t->client, .hub = t->hub, .after_seq = after_seq,
                      .call = sd_bus_message_ref(t->call) };
        TAILQ_INSERT_TAIL(&m->peeks, p, link);
        m->n_peeks++;
        timer_arm(m->daemon->event, &p->timeout, timeout_ms * USEC_PER_MSEC, on_timeout, p);
        try_answer(p, false);
        return 0;
}

void inbox_changed(Manager *m, const Hub *hub) {
        TAILQ_FOREACH_SAFE(p, &m->peeks, link)
                if (p->hub == hub)
                        try_answer(p, false);
}

void inbox_client_gone(Manager *m, const Client *client, const Error *why) {
        TAILQ_FOREACH_SAFE(p, &m->peeks, link)
                if (p->client == client) {
                        (void) bus_reply_error(p->call, why);
                        peek_free(p);
                }
}
