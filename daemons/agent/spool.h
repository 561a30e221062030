#pragma once

#include "agent/usage.h"
#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/repository.h"
#include "worker.pb-c.h"

typedef enum OutputFlags {
        OUTPUT_LOG = 1 << 0,
        OUTPUT_ANSWER = 1 << 1,
        OUTPUT_PATCH = 1 << 2,
        OUTPUT_BUNDLE = 1 << 3,
} OutputFlags;

/* What the outcome says of the workspace. */
typedef struct Remains {
        bool has_edits;
        char base[COMMIT_SIZE], commit[COMMIT_SIZE];
        uint64_t disk_bytes;
} Remains;

/* Appends a turn's events to the file that the node reads, and keeps them within the limits. Failures are
 * remembered rather than returned: see spool_check(). */
typedef struct Spool {
        int fd;
        uint64_t n_events, size, reserved;
        size_t log_size, answer_size;
        bool log_closed, answer_cut;
        int write_error;

        /* Output waits a moment for more, so that a chatty harness makes few events. */
        Buffer pending;
        OutputFlags pending_flags;
        usec_t flush_at;
} Spool;

#define SPOOL_INIT(descriptor) ((Spool) { .fd = (descriptor), .flush_at = USEC_INFINITY })

void spool_output(Spool *spool, Bytes data, OutputFlags flags);
void spool_progress(Spool *spool, const char *activity, Usage usage);
void spool_steered(Spool *spool, const char *id);
/* Returns false if there is no room for it. */
bool spool_ask(Spool *spool, const Worker__Ask *ask);
void spool_asked(Spool *spool, const char *id, bool approved);
/* Voids any edits that the turn's first worker recorded before it died. */
void spool_recover(Spool *spool);
/* Is due at flush_at. */
void spool_flush(Spool *spool);

/* For a monitor. Its spool starts with the count of dropped lines, so that comes before any event. */
void spool_note_dropped(Spool *spool, uint64_t n_lines);
void spool_lines(Spool *spool, Bytes text, uint64_t last);
/* What the node has yet to cut out of the file. */
uint64_t spool_backlog(const Spool *spool);
void spool_sync(Spool *spool);

/* Fails if a write did, or if some of the answer was left out. */
int spool_check(const Spool *spool, Error *error);

/* Writes the outcome and syncs. If that fails, the outcome is taken out again, and another may be tried. */
int spool_finish(Spool *spool, Worker__State state, const Error *error, Usage usage, const Remains *remains);
