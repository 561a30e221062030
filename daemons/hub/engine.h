#pragma once

#include "hub/model.h"

/* The hub's rules, without I/O. Each call takes an event, with the time in Engine.now, and gives back writes
 * and actions. The adapter puts the writes into one transaction and carries the actions out only once that
 * is synced. If it cannot be synced, the adapter drops the actions and builds a new engine from the store.
 */

#define LOST_AFTER_DEFAULT (32 * USEC_PER_SEC)
#define AWAY_GRACE (15 * USEC_PER_MINUTE)
#define MATCH_TIMEOUT (30 * USEC_PER_SEC)
#define SETTLED_AGENTS_MAX 128
#define OPEN_TURNS_MAX 100000
#define HUBS_MAX 10000

/* An earlier spawn with the same request id. */
typedef struct PastRequest {
        char agent_id[AGENT_ID_SIZE];
        Key digest;
} PastRequest;

typedef struct EngineStore {
        void (*save_hub)(void *store, const Hub *hub);
        void (*save_node)(void *store, const Node *node);
        void (*save_agent)(void *store, const Agent *agent);
        void (*save_turn)(void *store, const Turn *turn);
        void (*save_completion)(void *store, const Completion *completion);
        void (*save_prompt)(void *store, const Turn *turn, Bytes prompt);
        /* Before the turn's sizes count it. */
        void (*save_output)(void *store, const Turn *turn, const Worker__Output *output);
        void (*save_request)(void *store, const Hub *hub, const char *id, const PastRequest *request,
                             usec_t now);
        void (*save_archived)(void *store, const Node *node, const char *agent_id, bool is_pending);
        void (*delete_agent)(void *store, const Agent *agent, usec_t now);

        void (*load_prompt)(void *store, const Turn *turn, Buffer *out);
        bool (*load_request)(void *store, const Hub *hub, const char *id, PastRequest *ret);
} EngineStore;

#define BATCH_MAX 64

/* What a wait returns. */
typedef struct Batch {
        Completion *completions[BATCH_MAX];
        bool is_redelivered[BATCH_MAX];
        size_t n;
        bool has_more, has_timed_out;
} Batch;

typedef struct EngineActions {
        void (*send)(void *userdata, const Node *node, const Message *message);
        /* Drop the channel. A new one starts by reconciling. */
        void (*disconnect)(void *userdata, const Node *node);
        /* Ask the relay for a sign of life, to be reported with engine_relay_heard(). */
        void (*probe_relay)(void *userdata);
        /* The engine is done with @waiter. It gets a batch or an error. */
        void (*answer)(void *userdata, Waiter *waiter, const Batch *batch, const Error *error);
        void (*fence)(void *userdata, Client *client, const Hub *hub);
        void (*agent_changed)(void *userdata, const Agent *agent);
        void (*log_grew)(void *userdata, const Agent *agent);
        void (*completed)(void *userdata, const Completion *completion);
} EngineActions;

struct Engine {
        Model model;
        usec_t now, lost_after;
        /* engine_tick() is due then. It may be early, never late. */
        usec_t next_tick;

        const EngineStore *writes;
        void *store;
        const EngineActions *actions;
        void *userdata;

        /* Silence counts only from when the relay has been heard without a gap. 0 while it is down. */
        usec_t relay_since, relay_heard;
        /* Doubtful turns are not placed until every node has reported, or has had its time. */
        bool is_in_doubt;
};

/* Once the model is loaded. */
void engine_start(Engine *e);
void engine_tick(Engine *e);

/* From clients (engine.c) */

typedef struct Spawn {
        Bytes prompt;
        Json *constraints;
        /* Optional */
        const char *request_id;
} Spawn;

int engine_hub(Engine *e, const char *id, Hub **ret, Error *error);
int engine_spawn(Engine *e, Hub *hub, const Spawn *spawn, char ret_agent_id[static AGENT_ID_SIZE],
                 Error *error);
void engine_stop(Engine *e, Agent *agent, ErrorCode reason, const char *message);

/* Sessions, waits and leases (delivery.c) */

typedef struct Attachment {
        const char *hub_id, *session_id, *description;
        /* If the id is held, fail rather than take one like it. */
        bool is_exact;
        /* 0 at first. A connection that attaches again gives what it got, and loses to any newer one. */
        uint64_t epoch;
} Attachment;

void client_init(Client *client);
int engine_attach(Engine *e, Client *client, const Attachment *attachment, Error *error);
/* Ends its waits with @why, and releases its leases and its hub id. */
void engine_client_gone(Engine *e, Client *client, const Error *why);
/* Only the holder consumes the completions of a hub id that a session has ever held. Others just see them.
 */
bool client_may_consume(const Client *client, const Hub *hub);

/* The caller owns @waiter. It may be answered before this returns. */
void engine_wait(Engine *e, Waiter *waiter);
void engine_end_wait(Engine *e, Waiter *waiter, bool has_timed_out);
void engine_acknowledge(Engine *e, Hub *hub, uint64_t seq);
/* Puts a completion back that never reached its reader, even if it was acknowledged. */
void engine_release(Engine *e, Hub *hub, Client *client, uint64_t seq);

/* From the network (reconcile.c) */

void engine_relay_heard(Engine *e);
void engine_relay_down(Engine *e);
/* The relay lists the node, so it is worth waiting for. */
void engine_node_present(Engine *e, const char *name);
void engine_node_connected(Engine *e, const Principal *node);
void engine_node_message(Engine *e, Node *node, const Message *message);
void engine_node_disconnected(Engine *e, Node *node);
void engine_node_revoked(Engine *e, Node *node);
