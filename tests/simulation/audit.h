#pragma once

#include "base/proto.h"
#include "worker.pb-c.h"
#include "world.h"

/* Judges a history by what workers did and what callers saw. It asks no daemon. */

#define JOBS_MAX 32
#define RUN_TIME_MAX (50 * USEC_PER_SEC)

typedef enum Inbox {
        /* Any caller consumes, as in the command line's hub id. */
        INBOX_OPEN,
        /* Only the session that holds it does. */
        INBOX_SESSION,
        _INBOX_MAX,
} Inbox;

/* A harness that has started. */
typedef struct Run {
        Host *node;
        char turn_id[RANDOM_ID_SIZE];
        Buffer answer;
        /* Its outcome says so, and is synced. */
        bool has_completed;
} Run;

Run *audit_launch(Host *node, const char *turn_id);
/* A harness has been told this. Each of its bytes names a job: 'A' is the first. */
void audit_heard(Bytes text);

/* A monitor's command. */
typedef struct Script {
        bool is_endless, has_started, has_completed;
        uint64_t n_lines;
        /* A bit for each of the first lines. */
        uint64_t dropped;
} Script;

/* watchers.c */
Script *audit_monitor_launch(char name);

static inline bool script_drops(const Script *script, uint64_t line) {
        return line < 64 && (script->dropped >> line & 1);
}

/* A completion as a caller got it. */
typedef struct Delivery {
        uint64_t seq;
        char turn_id[RANDOM_ID_SIZE], agent_id[AGENT_ID_SIZE], node[NAME_SIZE];
        unsigned number;
        ErrorCode reason;
        bool is_superseded, is_redelivered;
        /* The hub has not made it up. */
        bool is_from_node;
} Delivery;

/* The hub has said yes to a spawn, a message or a stop. A reader is any non-zero number. */
void audit_spawned(Host *hub, unsigned job, const char *agent_id);
void audit_sent(Host *hub, unsigned job, const char *agent_id);
void audit_stopping(Host *hub, const char *agent_id);
void audit_attached(Host *hub, uint64_t asked_epoch, uint64_t epoch);
void audit_delivered(Host *hub, Inbox inbox, unsigned reader, const Delivery *delivery, Bytes answer);
/* It has let go of all that it was given. */
void audit_released(Host *hub, unsigned reader);
void audit_consumed(Host *hub, Inbox inbox, uint64_t seq);

/* What callers saw after a backup no longer binds the hub that is restored from it. */
void audit_backup(Host *hub);
void audit_restore(Host *hub);

typedef enum Excuse {
        EXCUSE_NONE = 0,
        /* Its turns may be node_lost. */
        EXCUSE_ANY_FAILURE = 1 << 0,
        /* What its workers finished may never arrive. */
        EXCUSE_LOST_RESULTS = 1 << 1,
} Excuse;

void audit_excuse(Host *node, Excuse excuse);
/* An empty name is any node. */
bool audit_is_excused(const char *node, Excuse excuse);

/* Once nothing is left to do. */
void audit_conclude(void);
void audit_reset(void);
