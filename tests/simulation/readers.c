/* Callers that compete for completions: two in the open hub id, and three sessions for the other. They
 * cancel waits, give leases back, leave without a word, and come back under epochs that are over. */

#include "bus.h"

#define READERS_PER_HUB 5

typedef struct Reader {
        Host *hub;
        Inbox inbox;
        const char *session_id;
        uint64_t epoch;
        /* A session that has lost its hub id, or has yet to ask for it. */
        bool is_dormant;

        /* 0 without one. */
        unsigned connection;
        Client client;
        Waiter waiter;
        /* Its next step is due, or waits for the hub's answer. */
        bool is_busy, is_attached;
        Buffer held;
} Reader;

static Reader readers[HUBS_PER_WORLD][READERS_PER_HUB];
static unsigned n_connections;

#define FOREACH_READER(r, hub) \
        for (Reader *r = readers[(hub)->number]; (r) < readers[(hub)->number] + READERS_PER_HUB; (r)++)

static void step(void *userdata);

static void go_on(Reader *r) {
        r->is_busy = true;
        later(r->hub, one_in(4) ? roll_span(5 * USEC_PER_SEC) : 0, step, r);
}

static void let_go(Reader *r) {
        audit_released(r->hub, r->connection);
        r->held.size = 0;
}

static void disconnect(Reader *r) {
        if (r->connection == 0)
                return;

        let_go(r);
        r->connection = 0;
        r->is_attached = false;
        engine_client_gone(manager_engine(r->hub->manager), &r->client,
                           &(Error) { ERROR_DAEMON_UNREACHABLE });
}

static sd_bus_message reply_to(Reader *r, void (*on_reply)(sd_bus_message *, const Error *)) {
        return (sd_bus_message) { .on_reply = on_reply, .userdata = r, .connection = r->connection };
}

/* Returns NULL if the reply counts for nothing. */
static Reader *take_reply(sd_bus_message *m, const Error *error) {
        Reader *r = m->userdata;

        go_on(r);
        return !error && m->connection == r->connection ? r : NULL;
}

static void on_attached(sd_bus_message *m, const Error *error) {
        Reader *r = take_reply(m, error);

        if (!r)
                return;

        audit_attached(r->hub, r->epoch, m->epoch);
        r->epoch = m->epoch;
        r->is_attached = true;
}

static void attach(Engine *e, Reader *r) {
        Attachment attachment = { inbox_name(r->inbox), r->session_id, "a session", .is_exact = true,
                                  .epoch = r->epoch };
        sd_bus_message reply = reply_to(r, on_attached);
        Error error;

        if (engine_attach(e, &r->client, &attachment, &error) >= 0) {
                reply.epoch = r->client.held->epoch;
                return bus_reply(reply);
        }

        tally(error.code == ERROR_HUB_FENCED ? "session: refused as fenced" : "session: refused as second");
        disconnect(r);
        r->is_busy = false;
        r->is_dormant = true;
}

void caller_fence(void *userdata, Client *client, const Hub *hub) {
        let_go(container_of(client, Reader, client));
}

static void on_batch(sd_bus_message *m, const Error *error) {
        const Delivery *deliveries = (const Delivery *) buffer_bytes(&m->deliveries).data;
        Bytes answers = buffer_bytes(&m->answers);
        Reader *r = take_reply(m, error);

        for (size_t i = 0; r && !r->client.is_fenced && i < m->deliveries.size / sizeof(Delivery); i++) {
                Bytes answer = bytes_from_string((const char *) answers.data);

                answers = bytes_skip(answers, answer.size + 1);
                audit_delivered(r->hub, r->inbox, r->connection, &deliveries[i], answer);
                buffer_append(&r->held, BYTES(&deliveries[i].seq, sizeof(uint64_t)));
        }
}

void tools_answer_wait(void *userdata, Waiter *waiter, const Batch *batch, const Error *error) {
        Reader *r = container_of(waiter, Reader, waiter);
        sd_bus_message reply = reply_to(r, on_batch);
        Manager *m = userdata;

        if (error)
                return go_on(r);

        for (size_t i = 0; i < batch->n; i++) {
                const Completion *c = batch->completions[i];
                Delivery d = { c->seq, .number = c->turn->number, .reason = c->reason,
                               .is_superseded = c->is_superseded,
                               .is_redelivered = batch->is_redelivered[i] };

                d.is_from_node = c->turn->last_event > 0 &&
                                 (c->is_superseded || (!c->turn->is_owed && !c->turn->late_outcome));
                STRING_COPY(d.turn_id, c->turn->id);
                STRING_COPY(d.agent_id, c->turn->agent->id);
                STRING_COPY(d.node, c->turn->node ? c->turn->node->name : "");
                buffer_append(&reply.deliveries, BYTES(&d, sizeof(d)));
                store_writes.load_part(m->db, c->turn, PART_ANSWER, 0, c->answer_size, &reply.answers);
                buffer_append(&reply.answers, BYTES("", 1));
        }
        bus_reply(reply);
}

static void cancel_wait(void *userdata) {
        Reader *r = userdata;

        if (r->connection == 0 || r->client.n_waiters == 0)
                return;

        tally("fault: cancelled wait");
        engine_end_wait(manager_engine(r->hub->manager), &r->waiter, false);
}

static void on_acknowledged(sd_bus_message *m, const Error *error) {
        Reader *r = take_reply(m, error);

        for (size_t i = 0; r && i < m->seqs.size / sizeof(uint64_t); i++)
                audit_consumed(r->hub, r->inbox, ((const uint64_t *) m->seqs.memory)[i]);
}

static void settle(Engine *e, Reader *r, Hub *hub) {
        _cleanup_buffer_ Buffer held = EXCHANGE(r->held, (Buffer) {});
        const uint64_t *seqs = (const uint64_t *) held.memory;
        sd_bus_message reply = reply_to(r, on_acknowledged);
        bool releases = one_in(8);

        let_go(r);
        for (size_t i = 0; i < held.size / sizeof(*seqs); i++)
                if (releases)
                        engine_release(e, hub, &r->client, seqs[i]);
                else
                        engine_acknowledge(e, hub, seqs[i]);

        if (!releases)
                reply.seqs = EXCHANGE(held, (Buffer) {});
        bus_reply(reply);
}

static void step(void *userdata) {
        Reader *r = userdata;
        Engine *e = manager_engine(r->hub->manager);
        Error error;
        Hub *hub;

        if (r->client.is_fenced || (r->held.size > 0 && one_in(16)))
                disconnect(r);
        if (r->connection == 0) {
                r->connection = ++n_connections;
                client_init(&r->client);
        }
        (void) engine_hub(e, inbox_name(r->inbox), &hub, &error);

        if (r->inbox == INBOX_SESSION && !r->is_attached)
                attach(e, r);
        else if (r->held.size > 0)
                settle(e, r, hub);
        else if (hub->n_open_turns + hub->n_inbox == 0)
                r->is_busy = false;
        else {
                r->waiter = (Waiter) { hub, &r->client };
                engine_wait(e, &r->waiter);
                if (one_in(8))
                        later(r->hub, roll_span(RUN_TIME_MAX), cancel_wait, r);
        }
}

void readers_restart(Host *hub) {
        FOREACH_READER(r, hub)
                r->is_busy = false;
        readers_start(hub);
}

void readers_start(Host *hub) {
        FOREACH_READER(r, hub)
                if (!r->is_busy && !r->is_dormant)
                        go_on(r);
}

void readers_disconnect(Host *hub) {
        FOREACH_READER(r, hub)
                disconnect(r);

        /* After a rollback, an acknowledged completion may be back. */
        if (hub->death == DEATH_NONE)
                readers_start(hub);
}

static void disturb(void *userdata) {
        Reader *r = userdata;

        if (EXCHANGE(r->is_dormant, false))
                r->epoch = 0;
        else
                disconnect(r);
        readers_start(r->hub);
}

void readers_disturb(Host *hub) {
        later(hub, 0, disturb, &readers[hub->number][roll(READERS_PER_HUB)]);
}

void readers_reset(void) {
        static const char *const session_ids[READERS_PER_HUB] = { NULL, NULL, "mine", "mine", "another" };

        n_connections = 0;
        for (unsigned hub = 0; hub < HUBS_PER_WORLD; hub++)
                for (unsigned i = 0; i < READERS_PER_HUB; i++) {
                        buffer_done(&readers[hub][i].held);
                        readers[hub][i] =
                                (Reader) { world.hubs + hub, session_ids[i] ? INBOX_SESSION : INBOX_OPEN,
                                           session_ids[i], .is_dormant = i > 2 };
                }
}
