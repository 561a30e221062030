/* From a worker's spool to its hub. The spool is the only buffer there is. */

#include "base/fs.h"
#include "base/log.h"
#include "node/story.h"
#include "node/worker-private.h"

/* How much of a monitor's spool is freed at a time, at the cost of a sync. */
#ifndef SPOOL_CUT_SIZE
#define SPOOL_CUT_SIZE (256 * KIB)
#endif

static int read_batch(const Worker *w, SpoolReader *reader, uint64_t after_event, SpoolBatch *ret) {
        return spool_read(reader, files_read(&w->files, reader->offset), after_event, ret);
}

static Channel *watcher(const Worker *w) {
        const Patron *patron = w->turn->patron;

        return w->is_watched && w->generation == patron->outlet.generation ? patron->outlet.channel : NULL;
}

static void send_events(Worker *w, Worker__Event **list, size_t n) {
        Channel__Events events = CHANNEL__EVENTS__INIT;

        events.turn_id = w->turn->entry.turn_id;
        events.events = list;
        events.n_events = n;
        events.dropped_lines = w->n_dropped;
        channel_send(watcher(w), MESSAGE(EVENTS, events, &events));

        w->has_said_accepted = true;
        if (n > 0)
                w->after_event = list[n - 1]->number;
}

static void end_turn(Worker *w, const char *reason) {
        story_ended(w->manager, w->turn, reason);
        w->has_sent_outcome = true;
        ledger_turn_ended(manager_ledger(w->manager), w->turn);
}

static void send_verdict(Worker *w) {
        Verdict verdict;
        Error loss;

        ledger_explain_loss(&w->manager->ledger, w->turn, &loss);
        if (worker_recover(w, w->failure ?: &loss))
                return;

        channel_send(watcher(w), worker_verdict(w, w->failure ?: &loss, &verdict));
        end_turn(w, verdict.outcome.reason);
}

static char *bundle_path(const Worker *w) {
        return xasprintf("%s/%s.bundle", w->manager->scratch_directory, w->turn->entry.turn_id);
}

void worker_end_push(Worker *w) {
        if (!w->push)
                return;

        _cleanup_free_ char *path = bundle_path(w);

        w->push = helper_free(w->push);
        (void) unlink(path);
}

void worker_abandon_push(Worker *w) {
        w->push_result = new0(Error, 1);
        (void) error_set(w->push_result, ERROR_ARTIFACTS_FAILED,
                         "The turn was stopped while its branch was being pushed. The edits can still be "
                         "fetched from the hub.");
        worker_end_push(w);
        worker_forward(w);
}

static void on_pushed(const Git__Reply *reply, void *userdata) {
        Worker *w = userdata;

        w->push_result = new0(Error, 1);
        if (isempty(reply->reason))
                berth_note_push(w->manager, w->turn->entry.agent_id, w->pushing);
        else
                (void) error_set(w->push_result, ERROR_ARTIFACTS_FAILED,
                                 "%s The edits can still be fetched from the hub.", reply->error);

        log_agent(w->turn->entry.agent_id, "%s its branch.",
                  isempty(reply->reason) ? "Pushed" : "Could not push");
        worker_end_push(w);
        worker_forward(w);
}

/* A file that could not be written whole fails nfltr-git's check. */
static void extract_bundle(const Worker *w, const char *path) {
        _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        SpoolReader reader = {};

        for (int n = 1; n > 0;) {
                _cleanup_(spool_batch_done) SpoolBatch batch = {};

                n = read_batch(w, &reader, 0, &batch);
                for (size_t i = 0; i < batch.n; i++)
                        if (batch.events[i]->kind_case == WORKER__EVENT__KIND_OUTPUT &&
                            batch.events[i]->output->bundle)
                                (void) write_all(fd, proto_bytes(batch.events[i]->output->data));
        }
}

/* Returns true if the outcome has to wait for that. */
static bool start_push(Worker *w, const Worker__Outcome *outcome) {
        Git__Request request = GIT__REQUEST__INIT;
        Berth berth;

        if (outcome->state != WORKER__STATE__STATE_COMPLETED || !outcome->edits ||
            !berth_load(w->manager, w->turn->entry.agent_id, &berth) || !berth.returns_edits ||
            isempty(berth.push_url) ||
            !repository_matches(w->manager->abilities.config.allow_repos, berth.name))
                return false;

        /* With no commit the agent has undone its edits, and a branch from an earlier turn goes too. */
        bool has_commit = commit_is_valid(outcome->edits->commit);
        if (!has_commit && isempty(berth.pushed_commit))
                return false;

        _cleanup_free_ char *mirror = mirror_path(w->manager, berth.mirror), *bundle = bundle_path(w);

        extract_bundle(w, bundle);
        request.operation = GIT__OPERATION__OPERATION_PUSH;
        request.mirror = mirror;
        request.url = berth.push_url;
        STRING_COPY(w->pushing, has_commit ? outcome->edits->commit : "");
        request.commit = w->pushing;
        request.replaces = berth.pushed_commit;
        request.bundles = &bundle;
        request.n_bundles = has_commit;
        request.agent_id = berth.agent_id;
        w->push = helper_start(w->manager->daemon->event, &request, on_pushed, w);
        return true;
}

static void send_outcome(Worker *w) {
        Worker__Outcome outcome = *w->outcome->outcome;
        Worker__Event event = *w->outcome;

        if (w->push || (!w->push_result && start_push(w, &outcome)))
                return;

        if (outcome.edits)
                outcome.edits->pushed =
                        !isempty(w->pushing) && w->push_result && w->push_result->code == ERROR_NONE;
        if (w->push_result && w->push_result->code != ERROR_NONE) {
                outcome.state = WORKER__STATE__STATE_FAILED;
                outcome.reason = (char *) error_name(w->push_result->code);
                outcome.error = w->push_result->message;
        }

        event.outcome = &outcome;
        send_events(w, &(Worker__Event *) { &event }, 1);
        berth_note_outcome(w->manager, w->turn->entry.agent_id, &outcome);
        end_turn(w, outcome.reason);
}

/* Returns true if the monitor has dropped lines that its hub has not heard of. */
static bool review_monitor(Worker *w) {
        const SpoolReader *r = &w->reader;
        uint64_t n_dropped = files_count_dropped(&w->files);

        if (w->next_start.offset == 0 && !r->has_outcome && r->offset >= r->start + SPOOL_CUT_SIZE)
                w->next_start = (SpoolMark) { r->offset, r->n_events, r->line };
        return EXCHANGE(w->n_dropped, n_dropped) != n_dropped;
}

/* Sends one batch. Returns true if there may be more. */
static bool forward_once(Worker *w) {
        _cleanup_(spool_batch_done) SpoolBatch batch = {};

        /* A recovery is sent once it is over, so that the next turn cannot overlap it. */
        if (w->phase == PHASE_PREPARING || w->has_sent_outcome || (w->is_recovering && !worker_is_gone(w)) ||
            !watcher(w) || channel_is_congested(watcher(w)))
                return false;

        int n = w->reader.is_held_up ? 0 : read_batch(w, &w->reader, w->after_event, &batch);
        bool has_news = w->turn->entry.is_monitor && review_monitor(w);

        if (n > 0 && w->reader.has_outcome)
                w->outcome = batch.events[--batch.n];

        /* After a crash, garbage at the end is to be expected. */
        if (n < 0 && !worker_is_gone(w) && !w->failure) {
                worker_set_failure(w, &(Error) { ERROR_SPOOL_CORRUPT,
                                                 "The worker wrote something that is not an event." });
                worker_kill(w->manager, w->turn);
        }

        if (batch.n > 0 || has_news ||
            (!w->has_said_accepted && w->phase == PHASE_LAUNCHED && w->files.fifo >= 0))
                send_events(w, batch.events, batch.n);
        if (w->outcome)
                send_outcome(w);
        else if (n <= 0 && worker_is_gone(w) && !w->reader.is_held_up)
                send_verdict(w);
        return n > 0;
}

void worker_forward(Worker *w) {
        while (w && forward_once(w))
                continue;
}

void workers_resume(Manager *m) {
        /* A turn that has sent a batch goes to the back. The rest keep their places, since they may be
         * waiting for another hub's channel. */
        for (Turn *turn = TAILQ_FIRST(&m->ledger.turns), *next; turn; turn = next) {
                bool has_more = forward_once(turn->worker);

                next = TAILQ_NEXT(turn, link);
                if (has_more) {
                        TAILQ_REMOVE(&m->ledger.turns, turn, link);
                        TAILQ_INSERT_TAIL(&m->ledger.turns, turn, link);
                        next = next ?: turn;
                }
        }
}

static SpoolReader monitor_reader(SpoolMark start) {
        return (SpoolReader) { .offset = start.offset ?: MONITOR_HEADER_SIZE,
                               .n_events = start.event,
                               .line = start.line,
                               .start = start.offset };
}

void worker_pull(void *userdata, Turn *turn, const Channel__Pull *pull) {
        Worker *w = turn->worker;

        if (w->next_start.offset > 0 && w->next_start.event <= pull->after_event)
                worker_move_start(w, EXCHANGE(w->next_start, (SpoolMark) {}));
        /* A new channel reads from the old start, and if it was congested has not got past the new one. */
        if (w->reader.offset < turn->entry.start.offset)
                w->reader = monitor_reader(turn->entry.start);

        w->reader.until_line = pull->until_line;
        w->reader.is_held_up = false;
        worker_forward(w);
}

void worker_watch(void *userdata, Turn *turn, uint64_t after_event) {
        Worker *w = turn->worker;

        if (watcher(w))
                return;

        if (turn->entry.is_monitor)
                w->reader = monitor_reader(turn->entry.start);
        else if (w->reader.has_outcome || w->reader.is_recovery || after_event < w->reader.n_events)
                w->reader = (SpoolReader) {};
        w->outcome = proto_free(w->outcome);
        w->is_watched = true;
        w->has_said_accepted = w->has_sent_outcome = false;
        w->generation = turn->patron->outlet.generation;
        w->after_event = after_event;
        w->n_dropped = 0;

        if (w->preparation)
                preparation_resume(w->preparation);
        worker_forward(w);
}
