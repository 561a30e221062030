#include "node-rig.h"
#include "node/spool-reader.h"
#include "node/store.h"

static Patron *patron_of(NodeRig *rig, unsigned hub) {
        return ledger_patron(rig->ledger, (char[]) { (char) ('0' + hub), '\0' });
}

static FakeWorker *worker_of(NodeRig *rig, const Turn *turn) {
        for (size_t i = 0; i < rig->n_workers; i++)
                if (streq(rig->workers[i].turn_id, turn->entry.turn_id))
                        return &rig->workers[i];

        assert(rig->n_workers < RIG_WORKERS_MAX);
        FakeWorker *w = &rig->workers[rig->n_workers++];

        STRING_COPY(w->turn_id, turn->entry.turn_id);
        STRING_COPY(w->agent_id, turn->entry.agent_id);
        return w;
}

FakeWorker *node_rig_worker(NodeRig *rig, const char *agent_id) {
        for (size_t i = 0; i < rig->n_workers; i++)
                if (streq(rig->workers[i].agent_id, agent_id))
                        return &rig->workers[i];
        return NULL;
}

static void on_send(void *userdata, Patron *patron, const Message *message) {
        frame_pack(&((NodeRig *) userdata)->to_hub[patron->key[0] - '0'], message);
}

static void on_prepare(void *userdata, Turn *turn, const Channel__Dispatch *dispatch) {
        FakeWorker *w = worker_of(userdata, turn);

        assert(!w->awaits_commit);
        w->timeout = dispatch->task->timeout_usec;
        ledger_launch(((NodeRig *) userdata)->ledger, turn);
}

static void on_launch(void *userdata, Turn *turn) {
        worker_of(userdata, turn)->awaits_commit = true;
}

static void ignore_steer(void *userdata, Turn *turn, const Worker__Steer *message) {
}

static void ignore_verdict(void *userdata, Turn *turn, const Worker__Verdict *verdict) {
}

static void ignore_pull(void *userdata, Turn *turn, const Channel__Pull *pull) {
}

static void ignore_piece(void *userdata, Turn *turn, const Channel__BundlePiece *piece) {
}

static void on_watch(void *userdata, Turn *turn, uint64_t after_event) {
        FakeWorker *w = worker_of(userdata, turn);

        if (EXCHANGE(w->is_watched, true))
                return;
        w->after_event = after_event;
        w->has_said_accepted = false;
}

static void on_stop(void *userdata, Turn *turn) {
        worker_of(userdata, turn)->n_stops++;
}

static void on_kill(void *userdata, Turn *turn) {
        FakeWorker *w = worker_of(userdata, turn);

        w->n_kills++;
        w->is_alive = false;
}

static void on_forget(void *userdata, Turn *turn) {
        worker_of(userdata, turn)->awaits_commit = false;
}

static void on_archive(void *userdata, Patron *patron, const char *agent_id) {
        Channel__Archive archived = CHANNEL__ARCHIVE__INIT;

        ((NodeRig *) userdata)->n_archived++;
        archived.agent_id = (char *) agent_id;
        on_send(userdata, patron, MESSAGE(ARCHIVED, archived, &archived));
}

static const LedgerActions actions = {
        .send = on_send,
        .prepare = on_prepare,
        .launch = on_launch,
        .steer = ignore_steer,
        .take_verdict = ignore_verdict,
        .take_bundle_piece = ignore_piece,
        .watch = on_watch,
        .pull = ignore_pull,
        .stop = on_stop,
        .kill = on_kill,
        .forget = on_forget,
        .archive = on_archive,
};

static void load(NodeRig *rig) {
        Ledger *l = rig->ledger;
        Error error;

        if (!rig->db)
                rig_check(store_open(rig_memory_directory(), &rig->db, &error), &error);

        Ledger fresh = { .now = l->now,
                         .offer = &rig->offer,
                         .writes = &store_writes,
                         .store = rig->db,
                         .actions = &actions,
                         .userdata = rig };
        STRING_COPY(fresh.boot_id, l->boot_id);
        *l = fresh;
        ledger_init(l);
        rig_check(store_load(rig->db, l, &error), &error);
}

NodeRig *node_rig_new(unsigned max_agents) {
        NodeRig *rig = new0(NodeRig, 1);

        channel__flavor__init(&rig->flavor);
        rig->flavor.name = (char *) "shell";
        rig->flavors[0] = &rig->flavor;
        channel__offer__init(&rig->offer);
        rig->offer.max_agents = max_agents;
        rig->offer.flavors = rig->flavors;
        rig->offer.n_flavors = 1;
        rig->offer.allows_monitors = true;

        rig->ledger = new0(Ledger, 1);
        rig->ledger->now = USEC_PER_HOUR;
        random_id_make(rig->ledger->boot_id);
        load(rig);
        return rig;
}

void node_rig_disconnect(NodeRig *rig, unsigned hub) {
        Patron *patron = patron_of(rig, hub);
        Turn *turn;

        patron->is_reconciled = false;
        buffer_done(&rig->to_hub[hub]);
        TAILQ_FOREACH(turn, &rig->ledger->turns, link)
                if (turn->patron == patron)
                        worker_of(rig, turn)->is_watched = false;
}

static void unload(NodeRig *rig) {
        for (unsigned hub = 0; hub < RIG_HUBS; hub++)
                node_rig_disconnect(rig, hub);
        ledger_done(rig->ledger);
        database_rollback(rig->db);
}

void node_rig_restart(NodeRig *rig, Restart how) {
        unload(rig);
        for (size_t i = 0; i < rig->n_workers; i++) {
                rig->workers[i].awaits_commit = rig->workers[i].is_watched = false;
                rig->workers[i].is_alive &= how == RESTART_PROCESS;
        }
        if (how == RESTART_MACHINE)
                random_id_make(rig->ledger->boot_id);
        if (how == RESTART_WIPED)
                rig->db = database_free(rig->db);
        load(rig);
}

void node_rig_free(NodeRig *rig) {
        unload(rig);
        for (size_t i = 0; i < rig->n_workers; i++)
                buffer_done(&rig->workers[i].spool);
        database_free(rig->db);
        free(rig->ledger);
        free(rig);
}

void node_rig_receive(NodeRig *rig, unsigned hub, const Message *message) {
        ledger_message(rig->ledger, patron_of(rig, hub), message);
}

void node_rig_revoke(NodeRig *rig, unsigned hub) {
        ledger_patron_revoked(rig->ledger, patron_of(rig, hub));
}

ErrorCode node_rig_inspect(NodeRig *rig, unsigned hub, const char *agent_id) {
        Error error;

        return ledger_check_inspection(rig->ledger, patron_of(rig, hub), agent_id, &error) < 0 ? error.code :
                                                                                                 ERROR_NONE;
}

static void send_events(NodeRig *rig, Turn *turn, FakeWorker *w) {
        _cleanup_(spool_batch_done) SpoolBatch batch = {};
        Channel__Events events = CHANNEL__EVENTS__INIT;
        SpoolReader reader = { .until_line = UINT64_MAX };
        Verdict verdict;
        Error loss;

        (void) spool_read(&reader, buffer_bytes(&w->spool), w->after_event, &batch);
        events.turn_id = w->turn_id;
        events.events = batch.events;
        events.n_events = batch.n;
        if (!EXCHANGE(w->has_said_accepted, true) || batch.n > 0)
                on_send(rig, turn->patron, MESSAGE(EVENTS, events, &events));
        w->after_event = MAX(w->after_event, reader.n_events);
        w->is_watched = w->is_alive;

        if (!w->is_alive && !reader.has_outcome) {
                ledger_explain_loss(rig->ledger, turn, &loss);
                on_send(rig, turn->patron, verdict_init(&verdict, w->turn_id, w->after_event + 1, &loss));
        }
}

void node_rig_commit(NodeRig *rig) {
        Turn *turn;

        rig_commit(rig->db);
        TAILQ_FOREACH(turn, &rig->ledger->turns, link) {
                FakeWorker *w = worker_of(rig, turn);

                if (EXCHANGE(w->awaits_commit, false)) {
                        w->n_launches++;
                        w->is_alive = true;
                }
                if (w->is_watched)
                        send_events(rig, turn, w);
                if (!w->is_alive)
                        ledger_turn_ended(rig->ledger, turn);
        }
}

void node_rig_advance(NodeRig *rig, usec_t time) {
        rig->ledger->now += time;
        if (rig->ledger->next_tick <= rig->ledger->now)
                ledger_tick(rig->ledger);
}

static void append_event(FakeWorker *w, Worker__Event event) {
        assert(w->is_alive);
        event.base = (ProtobufCMessage) PROTOBUF_C_MESSAGE_INIT(&worker__event__descriptor);
        event.number = ++w->n_events;
        frame_pack(&w->spool, &event);
}

void fake_worker_write(FakeWorker *w, Bytes data, Worker__Output to) {
        to.base = (ProtobufCMessage) PROTOBUF_C_MESSAGE_INIT(&worker__output__descriptor);
        to.data = proto_field(data);
        w->has_patch |= to.patch;
        append_event(w, (Worker__Event) { .kind_case = WORKER__EVENT__KIND_OUTPUT, .output = &to });
}

void fake_worker_say(FakeWorker *w, const char *answer) {
        fake_worker_write(w, bytes_from_string(answer), (Worker__Output) { .answer = true });
}

void fake_worker_print(FakeWorker *w, const char *line) {
        Worker__Lines lines = WORKER__LINES__INIT;

        lines.text = proto_field(bytes_from_string(line));
        lines.last = w->n_events + 1;
        append_event(w, (Worker__Event) { .kind_case = WORKER__EVENT__KIND_LINES, .lines = &lines });
}

void fake_worker_finish(FakeWorker *w) {
        Worker__Outcome outcome = WORKER__OUTCOME__INIT;

        outcome.edits = w->has_patch ? &(Worker__Edits) WORKER__EDITS__INIT : NULL;
        outcome.state = w->n_stops > 0 ? WORKER__STATE__STATE_CANCELLED : WORKER__STATE__STATE_COMPLETED;
        outcome.reason = (char *) error_name(w->n_stops > 0 ? ERROR_STOPPED : ERROR_NONE);
        append_event(w, (Worker__Event) { .kind_case = WORKER__EVENT__KIND_OUTCOME, .outcome = &outcome });
        w->is_alive = false;
}
