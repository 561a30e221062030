#pragma once

#include "hub/model.h"

/* The hub's rules, without I/O. Each call takes an event, with the time in Engine.now, and gives back writes
 * and actions. The adapter puts the writes into one transaction and carries the actions out only once that
 * is synced. If it cannot be synced, the adapter drops the actions and builds a new engine from the store.
 */

#define LOST_AFTER_DEFAULT (32 * USEC_PER_SEC)
#define AWAY_GRACE (15 * USEC_PER_MINUTE)
#define MATCH_TIMEOUT (30 * USEC_PER_SEC)
#ifndef SETTLED_AGENTS_KEPT
#define SETTLED_AGENTS_KEPT 128
/* Agents that are archived together share pages of the store, and a packet. */
#define ARCHIVE_BATCH 4
#endif
#define EVENTS_KEPT 128
#define OPEN_TURNS_MAX 100000
#define HUBS_MAX 10000

/* What a request did. */
typedef struct PastRequest {
        char agent_id[AGENT_ID_SIZE];
        Key digest;
        /* For a message: the turn that is to get it, and whether that is the live one. */
        unsigned turn;
        bool is_steer;
} PastRequest;

typedef struct EngineStore {
        void (*save_stamps)(void *store, const Model *model);
        void (*save_hub)(void *store, const Hub *hub);
        void (*save_node)(void *store, const Node *node);
        void (*save_agent)(void *store, const Agent *agent);
        void (*save_turn)(void *store, const Turn *turn);
        void (*save_completion)(void *store, const Completion *completion);
        void (*add_event)(void *store, const Completion *event, Bytes text);
        void (*delete_event)(void *store, const Completion *event);
        void (*save_schedule)(void *store, const Schedule *schedule, bool is_new);
        void (*delete_schedule)(void *store, const Schedule *schedule);
        void (*save_hook)(void *store, const Hook *hook, bool is_new);
        void (*delete_hook)(void *store, const Hook *hook);
        void (*save_monitor)(void *store, const Monitor *monitor, bool is_new);
        void (*delete_monitor)(void *store, const Monitor *monitor);
        void (*save_petition)(void *store, const Petition *petition);
        void (*delete_petition)(void *store, const Petition *petition);
        void (*save_prompt)(void *store, const Turn *turn, Bytes prompt);
        void (*save_input)(void *store, const Turn *turn, const Worker__Input *input);
        /* Appends, before the turn's sizes count it. */
        void (*save_part)(void *store, const Turn *turn, Part part, Bytes data);
        /* The same for the log, with the piece that the answer ends in. */
        void (*log_answer)(void *store, const Turn *turn, size_t size);
        void (*delete_edits)(void *store, const Turn *turn);
        void (*save_message)(void *store, const Turn *turn, const char *id, Bytes text);
        void (*delete_message)(void *store, const char *id);
        void (*save_request)(void *store, const Hub *hub, const char *id, const PastRequest *request,
                             usec_t now);
        void (*save_archived)(void *store, const Node *node, const char *agent_id, bool is_pending);
        void (*delete_agent)(void *store, const Agent *agent);
        /* Looks at the few after *@cursor, and moves that on. */
        void (*expire_requests)(void *store, usec_t now, uint64_t *cursor);

        void (*load_prompt)(void *store, const Turn *turn, Buffer *out);
        /* NULL if it has none. */
        Worker__Input *(*load_input)(void *store, const Turn *turn);
        /* Appends up to @size bytes from @offset on. */
        void (*load_part)(void *store, const Turn *turn, Part part, uint64_t offset, size_t size,
                          Buffer *out);
        void (*load_message)(void *store, const char *id, Buffer *out);
        /* Of a local repository's bundles, oldest first. */
        char **(*load_tips)(void *store, const char *local_id);
        void (*load_bundle_piece)(void *store, const char *local_id, const char *tip, uint64_t offset,
                                  Buffer *out);
        bool (*load_request)(void *store, const Hub *hub, const char *id, PastRequest *ret);
        /* Such a turn has had its outcome, but a node may yet turn up with it. */
        bool (*is_archived_suspect)(void *store, const char *turn_id);
} EngineStore;

#define BATCH_MAX 64

/* What a wait returns. */
typedef struct Batch {
        Completion *completions[BATCH_MAX];
        bool is_redelivered[BATCH_MAX];
        size_t n;
        bool has_more, has_timed_out;
} Batch;

typedef enum Milestone {
        MILESTONE_QUEUED,
        MILESTONE_MESSAGE_HELD,
        MILESTONE_PLACED,
        MILESTONE_STOP_ASKED,
        MILESTONE_DELIVERED,
} Milestone;

typedef struct EngineActions {
        void (*send)(void *userdata, const Node *node, const Message *message);
        /* Drop the channel. A new one starts by reconciling. */
        void (*disconnect)(void *userdata, const Node *node);
        /* Ask the relay for a sign of life, to be reported with engine_relay_heard(). */
        void (*probe_relay)(void *userdata);
        /* Send the relay Model.next_stamp, and report its answer with engine_stamped(). */
        void (*leave_stamp)(void *userdata);
        /* The engine is done with @waiter. It gets a batch or an error. */
        void (*answer)(void *userdata, Waiter *waiter, const Batch *batch, const Error *error);
        void (*fence)(void *userdata, Client *client, const Hub *hub);
        void (*agent_changed)(void *userdata, const Agent *agent);
        void (*log_grew)(void *userdata, const Agent *agent);
        void (*completed)(void *userdata, const Completion *completion);
        /* A hook is new, gone, or may have room again. */
        void (*hooks_changed)(void *userdata);
        /* Optional. With no @outcome it is new. Otherwise it is "answer", "approved", "denied" or "expired".
         */
        void (*petitioned)(void *userdata, const Petition *petition, const char *outcome);
        /* Optional, for the record. A repeated request reaches none. */
        void (*reached)(void *userdata, const Turn *turn, Milestone milestone);
} EngineActions;

struct Engine {
        Model model;
        usec_t now, lost_after;
        /* By CLOCK_REALTIME, for schedules alone. */
        usec_t time_of_day;
        /* engine_tick() is due then. It may be early, never late. */
        usec_t next_tick;
        /* Seals turn ids. It outlasts the store. */
        Key secret;
        /* What the hub signs the owner's approvals with, and the fleet that they are for. */
        Key approver_key, fleet_key;

        const EngineStore *writes;
        void *store;
        const EngineActions *actions;
        void *userdata;

        /* Silence counts only from when the relay has been heard without a gap. 0 while it is down. */
        usec_t relay_since, relay_heard;
        /* Some node that may have had a doubtful turn has not reported yet. */
        bool is_in_doubt;
        /* How often a node has come to count, and how many of those times the next stamp and the relay's
         * cover. */
        uint64_t n_arrivals, n_stamping, n_stamped;
        usec_t stamping_since;
        /* For EngineStore.expire_requests. */
        uint64_t request_cursor;
};

/* Once the model is loaded. */
void engine_start(Engine *e);
void engine_tick(Engine *e);

/* From clients (requests.c, engine.c, budget.c) */

typedef struct Spawn {
        Bytes prompt;
        Json *constraints;
        /* Optional */
        const char *request_id;
        const Worker__Input *input;
} Spawn;

int engine_hub(Engine *e, const char *id, Hub **ret, Error *error);
/* All of them, or none. */
int engine_spawn_all(Engine *e, Hub *hub, const Spawn *spawns, size_t n,
                     char (*ret_agent_ids)[AGENT_ID_SIZE], Error *error);
static inline int engine_spawn(Engine *e, Hub *hub, const Spawn *spawn,
                               char ret_agent_id[static AGENT_ID_SIZE], Error *error) {
        return engine_spawn_all(e, hub, spawn, 1, (char(*)[AGENT_ID_SIZE]) ret_agent_id, error);
}
int engine_send(Engine *e, Agent *agent, Bytes text, const char *request_id, PastRequest *ret, Error *error);
int engine_set_budget(Engine *e, Hub *hub, Budget budget, Error *error);
void engine_stop(Engine *e, Agent *agent, ErrorCode reason, const char *message);

/* Schedules (schedules.c) */

/* @definition has passed the schema of create_schedule. */
int engine_create_schedule(Engine *e, Hub *hub, Json *definition, Schedule **ret, Error *error);
int engine_find_schedule(const Hub *hub, const char *typed, Schedule **ret, Error *error);
void engine_delete_schedule(Engine *e, Schedule *schedule);

/* Sessions, waits and leases (sessions.c, delivery.c) */

typedef struct Attachment {
        const char *hub_id, *session_id, *description;
        /* Optional: names the session's process, and tells whether such a one still lives. */
        const char *process;
        bool (*is_alive)(const char *process);
        /* If the id is held, fail rather than take one like it. */
        bool is_exact;
        /* 0 at first. A connection that attaches again gives what it got, and loses to any newer one. */
        uint64_t epoch;
} Attachment;

void client_init(Client *client);
int engine_attach(Engine *e, Client *client, const Attachment *attachment, Error *error);
void engine_fail_waits(Engine *e, const Error *why);
/* Ends its waits with @why, and releases its leases and its hub id. */
void engine_client_gone(Engine *e, Client *client, const Error *why);
/* Only the holder consumes the completions of a hub id that a session has ever held. Others just see them.
 */
bool client_may_consume(const Client *client, const Hub *hub);

/* The most that a completion takes in a reply besides its answer. */
size_t completion_overhead(const Completion *c);
/* The caller owns @waiter. It may be answered before this returns. */
void engine_wait(Engine *e, Waiter *waiter);
void engine_end_wait(Engine *e, Waiter *waiter, bool has_timed_out);
void engine_acknowledge(Engine *e, Hub *hub, uint64_t seq);
/* Puts a completion back that never reached its reader, even if it was acknowledged. */
void engine_release(Engine *e, Hub *hub, Client *client, uint64_t seq);

/* From the network (reconcile.c, silence.c, doubt.c) */

/* With the stamp that the relay holds for this hub, if any. */
void engine_relay_up(Engine *e, const char *stamp);
/* The next relay knows no stamp. @has_met_old tells whether the last one has been asked since start-up. */
void engine_relay_replaced(Engine *e, bool has_met_old);
void engine_stamped(Engine *e, const char *stamp);
void engine_relay_heard(Engine *e);
void engine_relay_down(Engine *e);
/* The relay lists the node, so it is worth waiting for. */
void engine_node_present(Engine *e, const char *name);
/* The hub puts its dial off for others', or makes it at last. Meanwhile the node is not to blame for
 * silence. */
void engine_node_undialled(Engine *e, const char *name, bool is_undialled);
void engine_node_connected(Engine *e, const Principal *node);
void engine_node_message(Engine *e, Node *node, const Message *message);
void engine_node_disconnected(Engine *e, Node *node);
void engine_node_revoked(Engine *e, Node *node);
