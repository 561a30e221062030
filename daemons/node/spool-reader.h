#pragma once

#include "base/bounds.h"
#include "base/proto.h"
#include "worker.pb-c.h"

#define SPOOL_BATCH_MAX 256
#define SPOOL_READ_SIZE (4 * EVENT_SIZE_MAX)

/* A position in a spool, which the worker wrote and so is not trusted. Zero is the start. */
typedef struct SpoolReader {
        uint64_t offset, n_events, answer_size;
        bool has_outcome;
        /* A recovery's events follow whatever the hub has of the first worker's, so they are numbered from
         * there. */
        bool is_recovery;
        uint64_t shift;

        /* Of a monitor: the last line read, and the last that the hub has asked for. Its spool never ends,
         * but only so much may follow @start, up to which the hub has it. */
        uint64_t line, until_line, start;
        /* The next event has lines that the hub has no room for. */
        bool is_held_up;
} SpoolReader;

typedef struct SpoolBatch {
        Worker__Event *events[SPOOL_BATCH_MAX];
        size_t n;
} SpoolBatch;

/* Takes the whole events at the start of @in, which begins at reader->offset, and keeps those after
 * @after_event. Returns how many it took, or -EBADMSG if the very first is not a valid next event. */
int spool_read(SpoolReader *reader, Bytes in, uint64_t after_event, SpoolBatch *ret);
void spool_batch_done(SpoolBatch *batch);
