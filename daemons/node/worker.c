#include "base/log.h"
#include "node/approvals.h"
#include "node/job.h"
#include "node/story.h"
#include "node/worker-private.h"

/* Added to a turn's number, it gives a recovery a scope of its own. */
#define RECOVERY_TURN 1000000
/* Steering leaves this much of the FIFO to a stop. */
#define FIFO_RESERVE (8 * KIB)

static Worker *find_worker(Manager *m, const char *turn_id) {
        Turn *turn = ledger_turn(&m->ledger, turn_id);

        return turn ? turn->worker : NULL;
}

static void on_hangup(void *userdata);

static Worker *worker_new(Manager *m, Turn *turn, Phase phase) {
        Worker *w = turn->worker = new0(Worker, 1);

        *w = (Worker) { m, turn, phase, .files = WORKER_FILES(on_hangup, w) };
        return w;
}

static void worker_free(Worker *w) {
        if (!w)
                return;

        w->turn->worker = NULL;
        files_close(&w->files);
        sd_event_source_disable_unref(w->watchdog);
        preparation_free(w->preparation);
        worker_end_push(w);
        pauses_done(&w->pauses);
        proto_free(w->dispatch);
        proto_free(w->outcome);
        free(w->push_result);
        buffer_done(&w->job);
        free(w->failure);
        free(w);
}

void worker_set_failure(Worker *w, const Error *error) {
        if (w->failure)
                return;

        /* After a stop, the message may be the reason that the user gave. */
        if (w->turn->stop_reason == ERROR_NONE)
                log_agent(w->turn->entry.agent_id, "%s", error->message);
        *(w->failure = new0(Error, 1)) = *error;
}

static void check_gone(Worker *w) {
        if (worker_is_gone(w))
                ledger_turn_ended(manager_ledger(w->manager), w->turn);
        worker_forward(w);
}

static void on_hangup(void *userdata) {
        Worker *w = userdata;

        files_close_fifo(&w->files);
        check_gone(w);
}

void worker_on_output(Manager *m, const char *turn_id) {
        Turn *turn;

        if (turn_id)
                worker_forward(find_worker(m, turn_id));
        else
                TAILQ_FOREACH(turn, &m->ledger.turns, link)
                        worker_forward(turn->worker);
}

static void on_launched(const LauncherRequest *request, const Launcher__Reply *reply) {
        Worker *w = find_worker(request->userdata, request->turn_id);
        Error error;

        if (!w)
                return;

        if (reply && !isempty(reply->error)) {
                (void) error_set(&error, ERROR_LAUNCH_FAILED, "%s", reply->error);
                worker_set_failure(w, &error);
        }
        w->phase = PHASE_LAUNCHED;
        check_gone(w);
}

static LauncherRequest launcher_request(Manager *m, const Turn *turn, Launcher__Operation operation) {
        LauncherRequest request = { operation, .turn = turn->entry.number, .fds = { -1, -1, -1 },
                                    .userdata = m };

        STRING_COPY(request.agent_id, turn->entry.agent_id);
        STRING_COPY(request.turn_id, turn->entry.turn_id);
        return request;
}

/* There is no worker to wait for. */
static void give_up(Worker *w, const Error *why) {
        w->preparation = preparation_free(w->preparation);
        files_close_fifo(&w->files);
        worker_set_failure(w, why);
        w->phase = PHASE_LAUNCHED;
        check_gone(w);
}

static void launch(Worker *w) {
        LauncherRequest request =
                launcher_request(w->manager, w->turn, LAUNCHER__OPERATION__OPERATION_LAUNCH);
        Error error;
        Berth berth;

        int r = files_create(w->manager, w->turn, buffer_bytes(&w->job), &w->files, request.fds);
        buffer_done(&w->job);
        if (r < 0) {
                for (size_t i = 0; i < LAUNCH_FDS; i++)
                        safe_close(request.fds[i]);
                (void) error_set_full(
                        &error, r == -ENOSPC || r == -EDQUOT ? ERROR_STORAGE_FULL : ERROR_LAUNCH_FAILED, r,
                        "The node cannot create the turn's files: %m");
                return give_up(w, &error);
        }

        if (w->turn->entry.has_workspace && berth_load(w->manager, request.agent_id, &berth)) {
                STRING_COPY(request.mirror, berth.mirror);
                STRING_COPY(request.cache, berth_has_cache(w->manager, &berth) ? berth.mirror : "");
                request.shared = berth.is_shared;
        }

        if (w->is_recovering)
                log_agent(request.agent_id, "Saving the edits of turn %u.", request.turn);
        else
                story_launched(w->manager, w->turn);
        w->phase = PHASE_LAUNCHING;
        request.turn += w->is_recovering ? RECOVERY_TURN : 0;
        request.on_reply = on_launched;
        launcher_submit(w->manager->launcher, &request);
        watchdog_start(w);

        if (w->turn->stop_reason != ERROR_NONE && !w->is_recovering)
                worker_stop(w->manager, w->turn);
}

const Message *worker_verdict(const Worker *w, const Error *why, Verdict *ret) {
        const Message *message = verdict_init(ret, w->turn->entry.turn_id, w->after_event + 1, why);

        ret->usage.cost_unreported |=
                w->turn->entry.state == ENTRY_LAUNCHING && !(error_info(why->code)->flags & RETRY_SAFE);
        return message;
}

bool worker_recover(Worker *w, const Error *why) {
        Verdict verdict;
        Error ignored;
        Berth berth;

        if (w->is_abandoned || w->is_recovering || w->reader.is_recovery || w->files.spool < 0 ||
            (error_info(why->code)->flags & RETRY_SAFE) ||
            !berth_load(w->manager, w->turn->entry.agent_id, &berth) || !berth.has_checkout)
                return false;

        (void) worker_verdict(w, why, &verdict);
        (void) job_pack(w->manager, w->turn, &berth, NULL, &verdict.outcome, &w->job, &ignored);
        worker_set_failure(w, why);

        /* The hub has been sent all of the old spool. */
        w->is_recovering = true;
        w->reader = (SpoolReader) {};
        files_close(&w->files);
        files_delete(w->manager, w->turn->entry.turn_id);
        launch(w);
        return true;
}

/* What the gate holds. The turn may be gone by the time of the commit. */
typedef struct TurnTicket {
        Manager *manager;
        char turn_id[RANDOM_ID_SIZE];
        uint64_t spool_start;
} TurnTicket;

static TurnTicket *ticket_new(Manager *m, const Turn *turn) {
        TurnTicket *ticket = new0(TurnTicket, 1);

        ticket->manager = m;
        STRING_COPY(ticket->turn_id, turn->entry.turn_id);
        ticket->spool_start = turn->entry.start.offset;
        return ticket;
}

static void release_launch(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;
        Worker *w = find_worker(ticket->manager, ticket->turn_id);

        if (w && !error)
                launch(w);
}

void worker_launch(void *userdata, Turn *turn) {
        Manager *m = userdata;

        m->n_launches++;
        gate_hold(m->gate, release_launch, ticket_new(m, turn));
}

static void take_berth(Worker *w, const Berth *berth, const Channel__Dispatch *dispatch) {
        Ledger *ledger = manager_ledger(w->manager);
        Error error;

        /* A reload may have come while the repository was being fetched. */
        if ((!w->turn->entry.is_monitor && ledger_check_flavor(ledger, dispatch->flavor, &error) < 0) ||
            job_pack(w->manager, w->turn, berth, dispatch, NULL, &w->job, &error) < 0 ||
            approvals_spend_grant(w->manager, dispatch, &error) < 0)
                return give_up(w, &error);

        berth_save(w->manager, berth);
        ledger_launch(ledger, w->turn);
}

static void on_prepared(const Berth *berth, const Error *error, void *userdata) {
        Worker *w = userdata;

        if (error)
                give_up(w, error);
        else
                take_berth(w, berth, w->dispatch);
        w->preparation = preparation_free(w->preparation);
        w->dispatch = proto_free(w->dispatch);
}

void worker_prepare(void *userdata, Turn *turn, const Channel__Dispatch *dispatch) {
        Manager *m = userdata;
        Worker *w = worker_new(m, turn, PHASE_PREPARING);
        Berth berth;
        Error error;

        /* Its entry could not be written either, and the hub would ask again for ever. */
        if (m->ledger.now < m->full_until)
                return give_up(w, &disk_full);

        bool is_new = !berth_load(m, turn->entry.agent_id, &berth);
        if (approvals_check_grant(m, dispatch, is_new, &error) < 0)
                return give_up(w, &error);
        if (berth.is_evicted)
                return give_up(w,
                               &(Error) { ERROR_SESSION_LOST, "The node has deleted this agent's workspace "
                                                              "to make room. Spawn a new agent." });

        int r = is_new && dispatch->workspace ? berth_plan(m, turn, dispatch->workspace, &berth, &error) : 0;

        STRING_COPY(turn->mirror, berth.mirror);
        if (r < 0 || berths_make_room(m, is_new, &error) < 0)
                return give_up(w, &error);

        turn->entry.has_workspace = berth.has_checkout;
        if (r == 0)
                return take_berth(w, &berth, dispatch);

        w->dispatch = proto_duplicate(dispatch);
        w->preparation = preparation_start(m, turn, w->dispatch->workspace, &berth, on_prepared, w);
}

void worker_take_bundle_piece(void *userdata, Turn *turn, const Channel__BundlePiece *piece) {
        if (turn->worker->preparation)
                preparation_take_piece(turn->worker->preparation, piece);
}

/* What does not fit is not lost: the hub makes it the next turn, or the ledger kills. */
void worker_send(Worker *w, const Worker__Command *command) {
        _cleanup_buffer_ Buffer framed = {};

        frame_pack(&framed, command);
        files_send(&w->files, buffer_bytes(&framed),
                   command->kind_case == WORKER__COMMAND__KIND_STEER ? FIFO_RESERVE : 0);
}

static void send_stop(Worker *w, ErrorCode reason, const char *message) {
        Worker__Command command = WORKER__COMMAND__INIT;
        Worker__Stop stop = WORKER__STOP__INIT;

        stop.reason = (char *) error_name(reason);
        stop.error = (char *) message;
        command.kind_case = WORKER__COMMAND__KIND_STOP;
        command.stop = &stop;
        worker_send(w, &command);
}

void worker_abandon(Worker *w, const Error *why) {
        send_stop(w, why->code, why->message);
        w->is_abandoned = true;
        give_up(w, why);
}

void worker_steer(void *userdata, Turn *turn, const Worker__Steer *message) {
        Worker__Command command = WORKER__COMMAND__INIT;

        command.kind_case = WORKER__COMMAND__KIND_STEER;
        command.steer = (Worker__Steer *) message;
        worker_send(turn->worker, &command);
}

static void release_stop(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;
        Worker *w = find_worker(ticket->manager, ticket->turn_id);
        Error why;

        if (!w || error)
                return;

        ledger_explain_loss(&w->manager->ledger, w->turn, &why);
        give_up(w, &why);
}

void worker_stop(void *userdata, Turn *turn) {
        if (turn->worker->push)
                return worker_abandon_push(turn->worker);
        if (turn->worker->preparation) {
                /* The hub hears that it never started only once the tombstone is synced. */
                turn->worker->preparation = preparation_free(turn->worker->preparation);
                return gate_hold(turn->worker->manager->gate, release_stop, ticket_new(userdata, turn));
        }

        if (turn->stop_reason != ERROR_NONE)
                send_stop(turn->worker, turn->stop_reason, turn->stop_message);
}

void worker_kill(void *userdata, Turn *turn) {
        LauncherRequest request = launcher_request(userdata, turn, LAUNCHER__OPERATION__OPERATION_KILL);

        if (turn->entry.state == ENTRY_PREPARING)
                return;

        log_agent(request.agent_id, "Killing turn %u.", request.turn);
        launcher_submit(((Manager *) userdata)->launcher, &request);
}

static void release_start(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;

        if (!error)
                files_cut(ticket->manager, ticket->turn_id, ticket->spool_start);
}

void worker_move_start(Worker *w, SpoolMark start) {
        Manager *m = w->manager;

        w->turn->entry.start = start;
        w->reader.start = start.offset;
        m->ledger.writes->save(m->ledger.store, &w->turn->entry);
        gate_hold(m->gate, release_start, ticket_new(m, w->turn));
}

static void release_files(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;

        /* Also after a full disk: the hub has the events, and this is what makes room. */
        if (error)
                files_delete(ticket->manager, ticket->turn_id);
        else
                files_delete_soon(ticket->manager, ticket->turn_id);
}

void worker_forget(void *userdata, Turn *turn) {
        if (turn->worker->files.fifo >= 0)
                watchdog_see_off(turn->worker);
        worker_free(turn->worker);
        gate_hold_lazily(((Manager *) userdata)->gate, release_files, ticket_new(userdata, turn));
}

void workers_adopt(Manager *m) {
        Turn *turn;

        TAILQ_FOREACH(turn, &m->ledger.turns, link) {
                Worker *w = worker_new(m, turn, PHASE_LAUNCHED);

                if (files_open(m, turn, &w->files) < 0)
                        files_close_fifo(&w->files);
                else {
                        log_agent(turn->entry.agent_id, "Adopted the running turn %u.", turn->entry.number);
                        watchdog_start(w);
                }
                /* The last node may have died before it got to that. */
                if (turn->entry.is_monitor)
                        files_cut(m, turn->entry.turn_id, turn->entry.start.offset);
                check_gone(w);
        }
        files_delete_strays(m);
}

void workers_release(Manager *m) {
        Turn *turn;

        TAILQ_FOREACH(turn, &m->ledger.turns, link)
                worker_free(turn->worker);
        watchdog_stop(m);
}
