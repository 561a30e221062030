#include <inttypes.h>

#include "audit.h"

#define RUNS_MAX 128
#define SEQ_MAX 128

typedef struct Receipt {
        Delivery delivery;
        unsigned reader;
        bool is_consumed;
} Receipt;

typedef struct Promise {
        char agent_id[AGENT_ID_SIZE];
        bool is_message;
} Promise;

/* What one hub's callers know. */
typedef struct History {
        Receipt receipts[_INBOX_MAX][SEQ_MAX];
        size_t n_receipts[_INBOX_MAX];
        Promise promises[JOBS_MAX];
        uint64_t epoch;
} History;

static struct {
        History histories[HUBS_PER_WORLD], backups[HUBS_PER_WORLD];
        Run runs[RUNS_MAX];
        /* The results of the runs before a restore may have gone with the store. */
        size_t n_runs, n_runs_before_restore;
        bool is_heard[JOBS_MAX], was_restored;
        char **stopped, **buried;
        Excuse excuses[NODES_PER_WORLD];
} audit;

#define FOREACH_RECEIPT(r, history)                            \
        for (Inbox inbox_ = 0; inbox_ < _INBOX_MAX; inbox_++)  \
                for (Receipt *r = (history)->receipts[inbox_]; \
                     (r) < (history)->receipts[inbox_] + (history)->n_receipts[inbox_]; (r)++)

static History *history_of(const Host *hub) {
        return &audit.histories[hub->number];
}

static Run *find_run(const char *turn_id) {
        for (Run *run = audit.runs; run < audit.runs + audit.n_runs; run++)
                if (streq(run->turn_id, turn_id))
                        return run;
        return NULL;
}

Run *audit_launch(Host *node, const char *turn_id) {
        trace("%s: the worker of %.6s starts", node->name, turn_id);
        require(!find_run(turn_id), "The turn %.6s was launched twice.", turn_id);
        require(audit.n_runs < RUNS_MAX, "There are too many launches.");
        require(!strv_contains(audit.buried, turn_id) || (audit.excuses[node->number] & EXCUSE_LOST_RESULTS),
                "The turn %.6s started after its node had said that it never would.", turn_id);
        tally("turn: launched");

        Run *run = &audit.runs[audit.n_runs++];

        *run = (Run) { node };
        STRING_COPY(run->turn_id, turn_id);
        return run;
}

void audit_heard(Bytes text) {
        for (size_t i = 0; i < text.size; i++) {
                /* A new message to a restored hub may carry a brief that one since the backup had carried
                 * too. */
                bool may_repeat = audit.was_restored && i + 1 < text.size;

                if (text.data[i] != '\n')
                        require(!EXCHANGE(audit.is_heard[text.data[i] - 'A'], true) || may_repeat,
                                "The job %c reached a harness twice.", text.data[i]);
        }
}

void audit_spawned(Host *hub, unsigned job, const char *agent_id) {
        Promise *promise = &history_of(hub)->promises[job];

        require(isempty(promise->agent_id) || streq(promise->agent_id, agent_id),
                "One request id made two agents.");
        STRING_COPY(promise->agent_id, agent_id);
}

void audit_sent(Host *hub, unsigned job, const char *agent_id) {
        audit_spawned(hub, job, agent_id);
        history_of(hub)->promises[job].is_message = true;
}

void audit_stopping(Host *hub, const char *agent_id) {
        strv_add(&audit.stopped, agent_id);
}

void audit_attached(Host *hub, uint64_t asked_epoch, uint64_t epoch) {
        uint64_t latest = EXCHANGE(history_of(hub)->epoch, epoch);

        require(asked_epoch == 0 ? epoch > latest : epoch >= latest,
                "A fenced session got its hub id back.");
}

bool audit_is_excused(const char *node, Excuse excuse) {
        for (unsigned i = 0; i < world.n_nodes; i++)
                if ((isempty(node) || streq(node, world.nodes[i].name)) && (audit.excuses[i] & excuse))
                        return true;
        return false;
}

static void check_answer(const Delivery *d, Bytes answer) {
        const Run *run = find_run(d->turn_id);
        Bytes said = run ? buffer_bytes(&run->answer) : bytes_from_string("");

        require(answer.size <= said.size && memcmp(answer.data, said.data, answer.size) == 0,
                "The answer of %.6s has a gap or a repeat.", d->turn_id);
        require(d->reason != ERROR_NONE || (run && run->has_completed && answer.size == said.size),
                "The turn %.6s is completed, but not with its worker's whole answer.", d->turn_id);
}

static void check_outcome(const Delivery *d) {
        const Run *run = find_run(d->turn_id);

        require(d->reason != ERROR_NODE_LOST || audit.was_restored ||
                        audit_is_excused(d->node, EXCUSE_ANY_FAILURE),
                "The turn %.6s is node_lost, but nothing happened to its node.", d->turn_id);
        require(d->reason != ERROR_RESULT_FORGOTTEN || audit.was_restored, "The result of %.6s was lost.",
                d->turn_id);
        require(!run || d->reason == ERROR_NONE || !(error_info(d->reason)->flags & RETRY_SAFE) ||
                        audit.was_restored,
                "The turn %.6s ran, but its failure is safe to retry.", d->turn_id);

        if (!run && d->is_from_node && d->reason == ERROR_STOPPED &&
            !audit_is_excused(d->node, EXCUSE_LOST_RESULTS))
                strv_add(&audit.buried, d->turn_id);

        tally(d->is_superseded ? "completion: superseded" : "completion: first");
        tally(d->reason == ERROR_NONE ? "completed" : error_name(d->reason));
}

void audit_delivered(Host *hub, Inbox inbox, unsigned reader, const Delivery *d, Bytes answer) {
        History *h = history_of(hub);

        trace("reader %u gets seq %" PRIu64 ", %.6s: %s", reader, d->seq, d->turn_id, error_name(d->reason));
        require(d->seq <= SEQ_MAX, "There are too many completions.");
        h->n_receipts[inbox] = MAX(h->n_receipts[inbox], d->seq);

        Receipt *receipt = &h->receipts[inbox][d->seq - 1];
        const Delivery *before = &receipt->delivery;

        require(!receipt->is_consumed, "The seq %" PRIu64 " came again after its acknowledgement.", d->seq);
        require(receipt->reader == 0, "Two readers have the seq %" PRIu64 " at once.", d->seq);
        receipt->reader = reader;
        check_answer(d, answer);

        if (before->seq > 0) {
                require(streq(before->turn_id, d->turn_id) && before->reason == d->reason &&
                                before->is_superseded == d->is_superseded,
                        "The seq %" PRIu64 " has changed.", d->seq);
                require(d->is_redelivered, "The seq %" PRIu64 " came again, unmarked.", d->seq);
                return tally("completion: redelivered");
        }

        FOREACH_RECEIPT(other, h)
                require(!streq(other->delivery.turn_id, d->turn_id) ||
                                other->delivery.is_superseded != d->is_superseded,
                        "The turn %.6s has two outcomes.", d->turn_id);
        receipt->delivery = *d;
        check_outcome(d);
}

void audit_released(Host *hub, unsigned reader) {
        FOREACH_RECEIPT(receipt, history_of(hub))
                if (receipt->reader == reader)
                        receipt->reader = 0;
}

void audit_consumed(Host *hub, Inbox inbox, uint64_t seq) {
        history_of(hub)->receipts[inbox][seq - 1].is_consumed = true;
}

void audit_backup(Host *hub) {
        audit.backups[hub->number] = *history_of(hub);
}

void audit_restore(Host *hub) {
        audit.was_restored = true;
        audit.n_runs_before_restore = audit.n_runs;
        *history_of(hub) = audit.backups[hub->number];
        FOREACH_RECEIPT(receipt, history_of(hub))
                receipt->reader = 0;
}

void audit_excuse(Host *node, Excuse excuse) {
        audit.excuses[node->number] |= excuse;
}

static void check_promise(History *h, unsigned job) {
        const Promise *promise = &h->promises[job];
        bool has_ended = false, has_failed = strv_contains(audit.stopped, promise->agent_id);

        FOREACH_RECEIPT(r, h)
                if (streq(r->delivery.agent_id, promise->agent_id)) {
                        has_ended |= r->delivery.number == 1 && !r->delivery.is_superseded;
                        has_failed |= r->delivery.reason != ERROR_NONE;
                }

        require(has_ended || promise->is_message, "The agent %s was spawned, but its result was lost.",
                promise->agent_id);
        require(audit.is_heard[job] || has_failed, "The job %c was lost.", 'A' + job);
}

static void check_run(const Run *run) {
        bool has_ended = false, has_completed = false;

        for (History *h = audit.histories; h < audit.histories + world.n_hubs; h++)
                FOREACH_RECEIPT(r, h)
                        if (streq(r->delivery.turn_id, run->turn_id)) {
                                has_ended |= !r->delivery.is_superseded;
                                has_completed |= r->delivery.reason == ERROR_NONE;
                        }

        require(has_ended, "The turn %.6s ran, but its result was lost.", run->turn_id);
        require(has_completed == run->has_completed ||
                        audit_is_excused(run->node->name, EXCUSE_LOST_RESULTS),
                "The turn %.6s completed, but its result was lost.", run->turn_id);
}

void audit_conclude(void) {
        for (History *h = audit.histories; h < audit.histories + world.n_hubs; h++) {
                FOREACH_RECEIPT(receipt, h)
                        require(receipt->delivery.seq > 0, "A seq is missing, so a result was lost.");
                for (unsigned job = 0; job < JOBS_MAX; job++)
                        if (!isempty(h->promises[job].agent_id))
                                check_promise(h, job);
        }

        for (size_t i = audit.n_runs_before_restore; i < audit.n_runs; i++)
                /* A frozen launcher can start a turn that both the hub and its node have since forgotten. */
                if (!audit.was_restored || !audit_is_excused(audit.runs[i].node->name, EXCUSE_LOST_RESULTS))
                        check_run(&audit.runs[i]);
}

void audit_reset(void) {
        for (size_t i = 0; i < audit.n_runs; i++)
                buffer_done(&audit.runs[i].answer);
        strv_free(audit.stopped);
        strv_free(audit.buried);
        memset(&audit, 0, sizeof(audit));
}
