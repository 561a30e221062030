#pragma once

#include "hub/store.h"
#include "node-rig.h"

/* The real engine and its store, wired to the node rigs "n0" and "n1". As in the daemons, a message leaves
 * only once its sender has committed, and a link loses messages only by being cut. */

#define RIG_NODES 2

typedef struct HubRig {
        Engine engine;
        Database *db;
        /* The hub id "test". A restart makes a new one. */
        Hub *hub;
        Client clients[3];

        NodeRig *nodes[RIG_NODES];
        Buffer to_node[RIG_NODES];
        bool is_linked[RIG_NODES];
        bool is_relay_up;
        char relay_stamp[RANDOM_ID_SIZE];
        /* Set after a commit, it puts off all others, so that a restart is one from a backup. */
        bool has_backup;
        unsigned n_fenced;
} HubRig;

typedef struct RigWait {
        Waiter waiter;
        bool is_answered;
        Batch batch;
        ErrorCode error;
} RigWait;

/* The relay is up, and no node is linked yet. */
HubRig *hub_rig_new(unsigned slots_per_node);
void hub_rig_free(HubRig *rig);
void hub_rig_commit(HubRig *rig);
/* Loses whatever is not committed, all links and all clients. */
void hub_rig_restart(HubRig *rig);

Node *hub_rig_node(HubRig *rig, unsigned node);
void hub_rig_link(HubRig *rig, unsigned node);
void hub_rig_cut(HubRig *rig, unsigned node);
/* Each carries one message, if there is one. */
bool hub_rig_step_to_node(HubRig *rig, unsigned node);
bool hub_rig_step_to_hub(HubRig *rig, unsigned node);
/* Carries messages until there are none. */
void hub_rig_settle(HubRig *rig);
/* Time passes, with heartbeats from the relay if it is up and from the linked nodes. */
void hub_rig_advance(HubRig *rig, usec_t time);

/* @constraints is JSON, or NULL. Commits. */
Turn *hub_rig_spawn(HubRig *rig, const char *constraints);
void hub_rig_wait(HubRig *rig, unsigned client, char **agent_ids, RigWait *ret);
void hub_rig_client_gone(HubRig *rig, unsigned client);
