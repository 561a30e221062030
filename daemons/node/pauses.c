/* Passes the owner's verdicts to a worker. What it has asked is read from its spool, which outlasts the
 * node. */

#include "base/log.h"
#include "base/text.h"
#include "node/approvals.h"
#include "node/worker-private.h"

#define COMMENT_SIZE_MAX 2000

/* The slot of the ask @id, or with NULL a free one. */
static Worker__Ask **find_slot(Pauses *p, const char *id) {
        for (size_t i = 0; i < ELEMENTSOF(p->open); i++)
                if (p->open[i] ? id && streq(p->open[i]->id, id) : !id)
                        return &p->open[i];
        return NULL;
}

static void note_event(Pauses *p, const Worker__Event *event) {
        Worker__Ask **slot;

        if (event->kind_case == WORKER__EVENT__KIND_ASK && (slot = find_slot(p, NULL)))
                *slot = proto_duplicate(event->ask);
        if (event->kind_case == WORKER__EVENT__KIND_ASKED && (slot = find_slot(p, event->asked->id)))
                *slot = proto_free(*slot);
}

static void catch_up(Pauses *p, const WorkerFiles *files) {
        for (int n = 1; n > 0;) {
                _cleanup_(spool_batch_done) SpoolBatch batch = {};

                n = spool_read(&p->reader, files_read(files, p->reader.offset), 0, &batch);
                for (size_t i = 0; i < batch.n; i++)
                        note_event(p, batch.events[i]);
        }
}

void worker_take_verdict(void *userdata, Turn *turn, const Worker__Verdict *verdict) {
        Worker__Command command = WORKER__COMMAND__INIT;
        Worker__Verdict checked = WORKER__VERDICT__INIT;
        Worker *w = turn->worker;

        if (w->files.fifo < 0 || w->is_recovering)
                return;

        catch_up(&w->pauses, &w->files);

        Worker__Ask **ask = find_slot(&w->pauses, verdict->id);
        if (!ask)
                return;

        _cleanup_free_ char *comment = text_line(bytes_from_string(verdict->comment), COMMENT_SIZE_MAX);

        checked.id = verdict->id;
        if (verdict->signature.len == 0)
                checked.comment = comment;
        else if (approvals_check_call(w->manager, turn->entry.turn_id, *ask,
                                      proto_bytes(verdict->signature)))
                checked.signature = verdict->signature;
        else {
                checked.comment = (char *) "The approval is not signed by a key that the node trusts.";
                log_record(RECORD(DENIED, .agent_id = turn->entry.agent_id,
                                  .reason = error_name(ERROR_APPROVAL_REFUSED)),
                           "%s", checked.comment);
        }

        command.kind_case = WORKER__COMMAND__KIND_VERDICT;
        command.verdict = &checked;
        worker_send(w, &command);
}

void pauses_done(Pauses *p) {
        for (size_t i = 0; i < ELEMENTSOF(p->open); i++)
                proto_free(p->open[i]);
}
