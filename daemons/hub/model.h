#pragma once

#include "base/index.h"
#include "hub/constraints.h"
#include "member/channel.h"

/* What the hub knows. Prompts, answers and logs are in the store only. Fields above a "Not stored" line
 * survive a restart. */

typedef struct Agent Agent;
typedef struct Client Client;
typedef struct Completion Completion;
typedef struct Engine Engine;
typedef struct Hub Hub;
typedef struct Petition Petition;
typedef struct Monitor Monitor;
typedef struct Node Node;
typedef struct Turn Turn;
typedef struct Waiter Waiter;

typedef struct Usage {
        uint64_t tokens;
        double cost_usd;
        bool cost_unreported;
} Usage;

/* The numbers are stored. */
typedef enum TurnState {
        TURN_QUEUED = 0,
        /* Bound to a node, which may or may not have heard of it. */
        TURN_PLACED = 1,
        TURN_RUNNING = 2,
        TURN_ENDED = 3,
} TurnState;

/* What a turn writes. The numbers are stored. */
typedef enum Part {
        PART_ANSWER = 0,
        PART_LOG = 1,
        PART_PATCH = 2,
        PART_BUNDLE = 3,
        _PART_MAX,
} Part;

/* There is a bundle if there is a commit. */
typedef struct Edits {
        /* With no patch, a collection found that nothing differs from the base any more. */
        bool is_collected, has_patch, is_pushed;
        char base[COMMIT_SIZE], commit[COMMIT_SIZE];
        Key patch_hash, bundle_hash;
} Edits;

/* The SHA-256 of the first @size bytes of a patch or a bundle. */
typedef struct RunningHash {
        EVP_MD_CTX *context;
        uint64_t size;
} RunningHash;

typedef enum SourceKind {
        SOURCE_SCHEDULE,
        SOURCE_HOOK,
        SOURCE_MONITOR,
        SOURCE_OWNER,
} SourceKind;

/* What an inbox holds that is not a turn's outcome. Its text stays in the store. */
typedef struct HubEvent {
        Hub *hub;
        SourceKind kind;
        /* Both pass name_is_valid(), so that they need no frame. The type may be empty. */
        char source[NAME_SIZE], type[NAME_SIZE];
        /* By CLOCK_REALTIME. */
        usec_t time;
        /* Its place among those of its source, and how many were left out just before it. */
        uint64_t number, n_dropped;
} HubEvent;

/* It has a turn or an event. An event has only a reason, an error, and a text in the place of an answer. */
struct Completion {
        Turn *turn;
        HubEvent *event;
        uint64_t seq;
        Worker__State state;
        ErrorCode reason;
        char *error;
        Usage usage;
        uint64_t answer_size;
        Edits edits;
        bool shows_result, is_superseded, was_leased, is_consumed;

        /* Not stored */
        Client *lessee;
        TAILQ_ENTRY(Completion) link, inbox_link, lease_link;
};

struct Turn {
        char id[RANDOM_ID_SIZE];
        Agent *agent;
        unsigned number, attempt;
        TurnState state;
        usec_t created, last_activity;

        Node *node;
        char ledger_id[RANDOM_ID_SIZE];
        /* The node has yet to give its outcome. This outlasts a turn that the hub has ended. */
        bool is_owed;
        /* No events have come since the last Dispatch, which may have been the first on a new channel. */
        bool awaits_events;
        uint64_t last_event, sizes[_PART_MAX];
        /* The ids of messages that the harness has not consumed. */
        char **messages;
        Usage usage;
        char *activity;
        ErrorCode stop_reason;
        char *stop_message;
        /* It may have run unknown to the store, so it is never placed again. */
        bool is_suspect;

        /* Not stored */
        Completion *outcome, *late_outcome;
        RunningHash patch_hash, bundle_hash;
        /* It had not started at start-up, so a node that the store does not know of may have it. */
        bool is_doubtful;
        /* The hub has ended it without a word from its node. */
        bool is_lost;
        /* A node that says that it has the turn, while another has yet to refuse it. */
        Node *claimant;
        /* Engine.n_arrivals when it was made, or 0 if that was before start-up. */
        uint64_t n_arrivals_before;
        bool awaits_stamp;
        /* Since when no node fits; 0 if one does. */
        usec_t unmatched_since;
        /* What the last search of the nodes found: one that fits, and one that has yet to deny having had
         * it. */
        const Node *match, *awaited;
        TAILQ_ENTRY(Turn) link, queue_link, node_link, open_link, doubt_link;
};

struct Agent {
        char id[AGENT_ID_SIZE];
        Hub *hub;
        Constraints constraints;
        char *summary;

        /* Not stored */
        TAILQ_HEAD(TurnList, Turn) turns;
        bool is_settled;
        TAILQ_ENTRY(Agent) link, settled_link;
};

/* Its times are by CLOCK_REALTIME. */
typedef struct Schedule {
        Hub *hub;
        char name[NAME_SIZE];
        /* The arguments of create_schedule. */
        Json *definition;
        /* 0 once it is over. */
        usec_t next;
        /* The missed runs are those since the last that was not. */
        uint64_t n_runs, n_missed;
        /* What its last run made. */
        uint64_t last_seq;
        char last_agent_id[AGENT_ID_SIZE];
        /* The store is a backup, so a run that is overdue may have happened. */
        bool is_restored;
        TAILQ_ENTRY(Schedule) link;
} Schedule;

typedef struct Hook {
        Hub *hub;
        char name[NAME_SIZE], id[RANDOM_ID_SIZE];
        /* The arguments of create_hook. */
        Json *definition;
        /* Empty until a relay has had it. */
        char *url;
        bool is_registered;
        /* The store is a backup, so the hook may have been revoked since. */
        bool is_restored;
        /* The last envelope that was dealt with. */
        uint64_t cursor;
        /* The dropped ones are those since the last run. */
        uint64_t n_runs, n_unmatched, n_dropped;
        char last_agent_id[AGENT_ID_SIZE];
        TAILQ_ENTRY(Hook) link;
} Hook;

/* One hub id: a set of agents and the inbox for their completions. */
struct Hub {
        char id[NAME_SIZE];
        uint64_t last_seq;
        /* Of the last session that held it. The epoch is 0 if none ever has. */
        char *session_id, *session_process;
        uint64_t epoch;
        Budget budget;
        /* Of all its agents, archived ones included. */
        Usage usage;

        /* Not stored */
        Client *holder;
        /* None of its turns has a later one. */
        usec_t last_activity;
        /* Its session may be alive, and not have noticed yet that the hub has restarted. */
        bool may_be_held;
        TAILQ_HEAD(AgentList, Agent) agents, settled;
        TAILQ_HEAD(CompletionList, Completion) completions, inbox;
        TAILQ_HEAD(, Turn) open_turns;
        TAILQ_HEAD(, Waiter) waiters;
        TAILQ_HEAD(, Monitor) monitors;
        size_t n_monitors;
        TAILQ_HEAD(, Schedule) schedules;
        size_t n_settled, n_open_turns, n_inbox, n_consumed_events, n_schedules, n_hooks, n_spawning_hooks,
                n_questions;
        TAILQ_ENTRY(Hub) link;
};

struct Node {
        char name[NAME_SIZE];
        Key key;
        /* NULL until it has reported, and after its revocation. */
        Channel__Offer *offer;
        bool is_away, is_lost;
        /* While it is lost. Time in which the hub could not have heard it before that does not count. */
        usec_t gone_since;
        /* Agents whose workspaces it has yet to delete. */
        char **archived;
        char ledger_id[RANDOM_ID_SIZE];

        /* Not stored */
        bool is_connected, is_full, has_reported;
        /* The silence is all the time since then in which the relay was heard. */
        usec_t last_heard, silence;
        /* Since when it waits for the hub to dial it, or 0. Such waits excuse as much of its silence. */
        usec_t undialled_since, excused_until;
        /* Engine.n_arrivals when it last came to count, or changed its offer. */
        uint64_t arrival;
        /* Those that it owes an outcome. */
        TAILQ_HEAD(, Turn) turns;
        unsigned n_turns;
        TAILQ_ENTRY(Node) link;
};

/* Whoever waits: one D-Bus caller. */
struct Client {
        char id[RANDOM_ID_SIZE];
        Hub *held;
        char *description;
        /* Another connection of its session has taken its hub id. */
        bool is_fenced;
        TAILQ_HEAD(, Completion) leases;
        TAILQ_HEAD(, Waiter) waiters;
        size_t n_waiters;
};

struct Waiter {
        Hub *hub;
        Client *client;
        /* NULL for all. */
        char **agent_ids;
        /* It ends when no agent is at work, even if an event is yet to come. */
        bool is_until_idle;
        TAILQ_ENTRY(Waiter) link, client_link;
};

typedef struct Model {
        /* What the relay is known to hold, and what it is being sent, if anything. See doubt.c. */
        char stamp[RANDOM_ID_SIZE], next_stamp[RANDOM_ID_SIZE];

        TAILQ_HEAD(HubList, Hub) hubs;
        TAILQ_HEAD(, Hook) hooks;
        TAILQ_HEAD(, Petition) petitions;
        size_t n_hooks, n_petitions;
        TAILQ_HEAD(, Node) nodes;
        TAILQ_HEAD(, Turn) queue;
        /* The doubtful turns that are still queued or placed. */
        TAILQ_HEAD(, Turn) doubtful;
        Index hubs_by_id, agents_by_id, turns_by_id, nodes_by_name, monitors_by_turn;
        size_t n_hubs, n_agents, n_open_turns;
} Model;

void model_init(Model *model);
void model_done(Model *model);

Hub *model_hub(const Model *model, const char *id);
Agent *model_agent(const Model *model, const char *id);
Turn *model_turn(const Model *model, const char *id);
Node *model_node(const Model *model, const char *name);

Hub *model_ensure_hub(Model *model, const char *id);
Node *model_ensure_node(Model *model, const char *name);
/* Takes over @constraints. */
Agent *model_add_agent(Model *model, Hub *hub, const char *id, Constraints *constraints,
                       const char *summary);
void model_remove_agent(Model *model, Agent *agent);
/* The new turn is queued. */
Turn *model_add_turn(Model *model, Agent *agent, const char *id, unsigned number, usec_t created);
/* Copies the event, if there is one. */
Completion *model_add_completion(const Completion *template);
void model_remove_completion(Completion *completion);
Schedule *model_add_schedule(Hub *hub, const char *name, Json *definition);
void model_remove_schedule(Schedule *schedule);
Hook *model_add_hook(Model *model, Hub *hub, const char *name, const char *id, Json *definition);
void model_remove_hook(Model *model, Hook *hook);
Hook *model_hook(const Model *model, const char *id);

/* These keep the lists in step with the fields. */
void turn_set_state(Model *model, Turn *turn, TurnState state);
void turn_set_node(Turn *turn, Node *node, bool is_owed);
void turn_set_last_activity(Turn *turn, usec_t time);
void completion_set_consumed(Completion *completion, bool is_consumed);
void completion_set_lessee(Completion *completion, Client *lessee);

static inline Hub *completion_hub(const Completion *c) {
        return c->turn ? c->turn->agent->hub : c->event->hub;
}

/* How many of its sources may yet post an event, or spawn. */
size_t hub_count_sources(const Hub *hub);
/* The same without those that spawn, which are meant to need no session. */
size_t hub_count_event_sources(const Hub *hub);
/* How many events of one source are in the inbox. */
size_t hub_count_unread(const Hub *hub, SourceKind kind, const char *source);

static inline Turn *agent_latest_turn(const Agent *agent) {
        return TAILQ_LAST(&agent->turns, TurnList);
}

void turn_reset_hashes(Turn *turn);

/* Where its session and workspace are: the last node that had a turn of it, or NULL. */
Node *agent_home(const Agent *agent);
/* Number 0 is the latest; for a patch or bundle, the latest that has one. */
int agent_find_turn(const Agent *agent, uint64_t number, Part part, Turn **ret, Error *error);
/* Fails unless @name is answer, log, patch or bundle. */
int part_from_name(const char *name, Part *ret);

void usage_add(Usage *total, Usage more);
Usage agent_usage(const Agent *agent);
unsigned node_free_slots(const Node *node);
