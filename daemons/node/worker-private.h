#pragma once

#include "node/helper.h"
#include "node/preparation.h"
#include "node/spool-reader.h"
#include "node/worker-files.h"
#include "node/worker.h"

typedef enum Phase {
        /* The repository is being fetched, or the ledger's entry synced. Nothing may be launched or said. */
        PHASE_PREPARING,
        /* If the worker is gone now, the launcher's reply will say why. */
        PHASE_LAUNCHING,
        PHASE_LAUNCHED,
} Phase;

/* The tool calls that wait for the owner, as far as the reader has got. */
typedef struct Pauses {
        SpoolReader reader;
        Worker__Ask *open[ASKS_PER_TURN_MAX];
} Pauses;

typedef struct Worker {
        Manager *manager;
        Turn *turn;
        Phase phase;
        /* Until the launch. */
        Channel__Dispatch *dispatch;
        Preparation *preparation;
        Buffer job;

        WorkerFiles files;
        sd_event_source *watchdog;
        unsigned n_missed_pings;
        /* Set if the node has to give the outcome for a reason other than a lost worker. */
        Error *failure;
        bool is_recovering, is_abandoned;
        Pauses pauses;

        /* Which of the hub's channels is watching, and how far it has got. */
        bool is_watched, has_said_accepted, has_sent_outcome;
        uint64_t generation, after_event;
        SpoolReader reader;
        /* Of a monitor: where its spool is to start once the hub has all before, and what that has been
         * told. */
        SpoolMark next_start;
        uint64_t n_dropped;

        /* The outcome waits while its branch is pushed. The result of that is kept, so it happens once. */
        Worker__Event *outcome;
        Helper *push;
        char pushing[COMMIT_SIZE];
        Error *push_result;
} Worker;

static inline bool worker_is_gone(const Worker *w) {
        return w->phase == PHASE_LAUNCHED && w->files.fifo < 0;
}

/* worker.c */
/* The spool has grown. Without @turn_id, any may have. */
void worker_on_output(Manager *m, const char *turn_id);
void worker_send(Worker *w, const Worker__Command *command);
/* Ends the turn although its worker may live. If that ever wakes, it finds a stop. */
void worker_abandon(Worker *w, const Error *why);
/* The outcome of a turn that has no worker to give one. */
const Message *worker_verdict(const Worker *w, const Error *why, Verdict *ret);
void worker_set_failure(Worker *w, const Error *error);
/* Starts a second worker to save the edits of one that left no outcome. Returns false if there is no call
 * for it. */
bool worker_recover(Worker *w, const Error *why);

/* Drops what a monitor's spool holds before @start, once that is stored. */
void worker_move_start(Worker *w, SpoolMark start);

/* pauses.c */
void pauses_done(Pauses *p);

/* watchdog.c: ends a turn whose worker is frozen. */
void watchdog_start(Worker *w);
/* The turn is over. Takes the FIFO, and kills the worker unless it soon exits. */
void watchdog_see_off(Worker *w);
void watchdog_stop(Manager *m);

/* forward.c: sends the hub what it lacks, for as long as its channel takes it. */
void worker_forward(Worker *w);
void worker_end_push(Worker *w);
/* The outcome goes ahead without it. */
void worker_abandon_push(Worker *w);
