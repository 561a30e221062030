#include "node/spool-reader.h"

static int take_event(SpoolReader *reader, Bytes *in, bool may_take_lines, Worker__Event **ret) {
        Bytes payload;

        int r = frame_peek(*in, EVENT_SIZE_MAX, &payload);
        if (r <= 0)
                return r;

        _cleanup_proto_ Worker__Event *event = proto_unpack(&worker__event__descriptor, payload);
        if (!event || event->number != reader->n_events + 1)
                return -EBADMSG;

        bool has_lines = event->kind_case == WORKER__EVENT__KIND_LINES;
        if (has_lines && !may_take_lines) {
                reader->is_held_up = true;
                return 0;
        }

        bool is_answer = event->kind_case == WORKER__EVENT__KIND_OUTPUT && event->output->answer;
        SpoolReader next = {
                .offset = reader->offset + FRAME_PREFIX_SIZE + payload.size,
                .n_events = event->number,
                .is_recovery = reader->is_recovery,
                .shift = reader->shift,
                .answer_size = reader->answer_size + (is_answer ? event->output->data.len : 0),
                .has_outcome = event->kind_case == WORKER__EVENT__KIND_OUTCOME,
                .line = has_lines ? event->lines->last : reader->line,
                .until_line = reader->until_line,
                .start = reader->start,
        };
        if (next.offset > next.start + SPOOL_SIZE_MAX || next.answer_size > ANSWER_SIZE_MAX)
                return -EBADMSG;

        *in = bytes_skip(*in, FRAME_PREFIX_SIZE + payload.size);
        *reader = next;
        *ret = TAKE_PTR(event);
        return 1;
}

int spool_read(SpoolReader *reader, Bytes in, uint64_t after_event, SpoolBatch *ret) {
        int n_taken = 0;

        ret->n = 0;
        while (!reader->has_outcome && ret->n < SPOOL_BATCH_MAX) {
                /* A hub that was restored lacks events that are gone, and learns from the next one where to
                 * go on. */
                bool may_take_lines = reader->line < reader->until_line || reader->n_events < after_event ||
                                      (reader->n_events > after_event && ret->n == 0);
                Worker__Event *event;

                int r = take_event(reader, &in, may_take_lines, &event);
                if (r <= 0)
                        return r < 0 && n_taken == 0 ? -EBADMSG : n_taken;
                n_taken++;

                if (reader->n_events == 1 && event->kind_case == WORKER__EVENT__KIND_RECOVERING) {
                        reader->is_recovery = true;
                        reader->shift = after_event;
                }
                event->number += reader->shift;

                /* A hub that asks has no outcome yet, whatever it has counted. */
                if (reader->has_outcome)
                        event->number = MAX(event->number, after_event + 1);

                if (event->number > after_event)
                        ret->events[ret->n++] = event;
                else
                        proto_free(event);
        }
        return n_taken;
}

void spool_batch_done(SpoolBatch *batch) {
        while (batch->n > 0)
                proto_free(batch->events[--batch->n]);
}
