#pragma once

#include "rig.h"

/* The real ledger and its store, with pretend workers. This header leaves node/ledger.h out, since the hub
 * has a Turn of its own. Hubs are numbered. */

#define RIG_HUBS 2
#define RIG_WORKERS_MAX 160

typedef struct FakeWorker {
        char turn_id[RANDOM_ID_SIZE], agent_id[AGENT_ID_SIZE];
        unsigned n_launches, n_stops, n_kills;
        bool awaits_commit, is_alive, is_watched, has_said_accepted, has_patch;
        usec_t timeout;
        Buffer spool;
        uint64_t n_events, after_event;
} FakeWorker;

typedef struct NodeRig {
        struct Ledger *ledger;
        Database *db;
        Channel__Offer offer;
        Channel__Flavor flavor, *flavors[1];

        Buffer to_hub[RIG_HUBS];
        /* They outlast the ledger, and so count every launch there has been. */
        FakeWorker workers[RIG_WORKERS_MAX];
        size_t n_workers;
        unsigned n_archived;
} NodeRig;

typedef enum Restart {
        RESTART_PROCESS,
        RESTART_MACHINE,
        RESTART_WIPED,
} Restart;

NodeRig *node_rig_new(unsigned max_agents);
void node_rig_free(NodeRig *rig);
/* Loses whatever is not committed. */
void node_rig_restart(NodeRig *rig, Restart how);

void node_rig_receive(NodeRig *rig, unsigned hub, const Message *message);
/* Commits, and then does what had to wait for that: launching, and sending events. */
void node_rig_commit(NodeRig *rig);
void node_rig_disconnect(NodeRig *rig, unsigned hub);
void node_rig_revoke(NodeRig *rig, unsigned hub);
/* ERROR_NONE if the hub may. */
ErrorCode node_rig_inspect(NodeRig *rig, unsigned hub, const char *agent_id);
void node_rig_advance(NodeRig *rig, usec_t time);

/* NULL if the ledger has never accepted a turn of the agent. */
FakeWorker *node_rig_worker(NodeRig *rig, const char *agent_id);
/* @to has only the flags of the parts. */
void fake_worker_write(FakeWorker *worker, Bytes data, Worker__Output to);
void fake_worker_say(FakeWorker *worker, const char *answer);
void fake_worker_print(FakeWorker *worker, const char *line);
/* As completed, or as cancelled if it was told to stop. */
void fake_worker_finish(FakeWorker *worker);
