#pragma once

#include "member/outlet.h"

/* The node's rules, without I/O: a turn is launched at most once, and is kept until its hub has the outcome.
 * As with the hub's engine, each call takes an event, with the time in Ledger.now, and gives back writes and
 * actions, and the adapter carries an action out only once the writes before it are synced. */

/* How long a worker has to end its turn, once told to or out of time. */
#define KILL_GRACE (10 * USEC_PER_SEC)
/* The same if it has edits to collect. */
#define KILL_GRACE_WITH_WORKSPACE (90 * USEC_PER_SEC)

/* The numbers are stored. */
typedef enum EntryState {
        /* It may have been launched, so it never is again. */
        ENTRY_LAUNCHING = 0,
        /* The hub has the outcome. */
        ENTRY_DONE = 1,
        /* Only a later attempt may launch it. */
        ENTRY_REFUSED = 2,
        /* It was stopped before it came. */
        ENTRY_TOMBSTONE = 3,
        /* Never stored: nothing has started, so after a crash the hub may as well ask again. */
        ENTRY_PREPARING = 4,
} EntryState;

/* A place between two events of a monitor's spool, with the last event and line before it. */
typedef struct SpoolMark {
        uint64_t offset, event, line;
} SpoolMark;

/* What is stored of every turn, for good. */
typedef struct Entry {
        char turn_id[RANDOM_ID_SIZE], agent_id[AGENT_ID_SIZE];
        char hub_key[KEY_HEX_SIZE], hub_id[NAME_SIZE];
        unsigned number, attempt;
        EntryState state;
        char boot_id[RANDOM_ID_SIZE];
        /* By CLOCK_BOOTTIME of that boot; 0 for none. */
        usec_t deadline;
        bool has_workspace, is_monitor;
        /* Of a monitor: the hub has all before this, and the spool may have lost it. */
        SpoolMark start;
} Entry;

/* A hub daemon that has turns here, or a channel. */
typedef struct Patron {
        char key[KEY_HEX_SIZE];
        bool is_reconciled, is_revoked, awaits_slot;
        /* The adapter sets it for a hub that the operator does not serve. */
        bool is_refused;
        unsigned n_running;
        TAILQ_ENTRY(Patron) link;
        /* The adapter's. */
        Outlet outlet;
} Patron;

/* A turn in ENTRY_PREPARING or ENTRY_LAUNCHING. */
typedef struct Turn {
        Entry entry;
        Patron *patron;
        /* It occupies a slot, unless it is a monitor. */
        bool is_running;
        usec_t kill_at;
        ErrorCode stop_reason;
        char *stop_message;
        TAILQ_ENTRY(Turn) link;
        /* The adapter's. */
        struct Worker *worker;
        /* The mirror that it is being prepared from. */
        char mirror[RANDOM_ID_SIZE];
} Turn;

typedef struct LedgerStore {
        void (*save)(void *store, const Entry *entry);
        void (*save_draining)(void *store, bool is_draining);
        /* Finds the entry whose turn id starts with @prefix. */
        bool (*load)(void *store, const char *prefix, Entry *ret);
        /* Finds any entry of the agent. */
        bool (*load_agent)(void *store, const char *agent_id, Entry *ret);
} LedgerStore;

typedef struct LedgerActions {
        void (*send)(void *userdata, Patron *patron, const Message *message);
        /* Get ready, which needs no sync, then call ledger_launch() or report a failure as the outcome. */
        void (*prepare)(void *userdata, Turn *turn, const Channel__Dispatch *dispatch);
        void (*launch)(void *userdata, Turn *turn);
        void (*steer)(void *userdata, Turn *turn, const Worker__Steer *message);
        void (*take_verdict)(void *userdata, Turn *turn, const Worker__Verdict *verdict);
        void (*take_bundle_piece)(void *userdata, Turn *turn, const Channel__BundlePiece *piece);
        /* Send the turn's events after that one, and those to come, for as long as the channel lasts. */
        void (*watch)(void *userdata, Turn *turn, uint64_t after_event);
        void (*pull)(void *userdata, Turn *turn, const Channel__Pull *pull);
        void (*stop)(void *userdata, Turn *turn);
        void (*kill)(void *userdata, Turn *turn);
        /* The turn is about to be freed, and its events can go. */
        void (*forget)(void *userdata, Turn *turn);
        /* Delete the workspace, then send Archived. */
        void (*archive)(void *userdata, Patron *patron, const char *agent_id);
} LedgerActions;

typedef struct Ledger {
        char id[RANDOM_ID_SIZE], boot_id[RANDOM_ID_SIZE];
        usec_t now, next_tick;
        const Channel__Offer *offer;
        bool is_draining;
        /* The machine is going down, so it could start no scope. Unlike a drain, this is not stored. */
        bool is_shutting_down;

        const LedgerStore *writes;
        void *store;
        const LedgerActions *actions;
        void *userdata;

        TAILQ_HEAD(, Patron) patrons;
        TAILQ_HEAD(, Turn) turns;
        Index patrons_by_key, turns_by_id;
        /* Monitors count as turns, but not as running. */
        unsigned n_turns, n_running, n_monitors;
} Ledger;

void ledger_init(Ledger *l);
/* Frees the turns without forgetting them. Patrons stay. */
void ledger_unload(Ledger *l);
void ledger_done(Ledger *l);

Patron *ledger_patron(Ledger *l, const char *key);
Turn *ledger_turn(const Ledger *l, const char *id);
/* For each entry in ENTRY_LAUNCHING at start-up. It counts as running until ledger_turn_ended(). */
Turn *ledger_adopt(Ledger *l, const Entry *entry);

void ledger_message(Ledger *l, Patron *patron, const Message *message);
/* Fails unless the harness is on offer, and works. */
int ledger_check_flavor(const Ledger *l, const char *name, Error *error);
/* Fails unless the hub may look into that agent's workspace. */
int ledger_check_inspection(const Ledger *l, const Patron *patron, const char *agent_id, Error *error);
void ledger_launch(Ledger *l, Turn *turn);
/* Also ends the monitors that are no longer allowed. */
void ledger_offer_changed(Ledger *l);
/* A draining node refuses new turns, and lets the others finish. */
void ledger_set_draining(Ledger *l, bool is_draining);
/* Drains, and ends every running turn as node_lost. */
void ledger_abort(Ledger *l);
/* The worker has written its outcome, or is gone. */
void ledger_turn_ended(Ledger *l, Turn *turn);
void ledger_patron_revoked(Ledger *l, Patron *patron);
void ledger_tick(Ledger *l);

/* What to report of a worker that is gone and left no outcome. */
void ledger_explain_loss(const Ledger *l, const Turn *turn, Error *ret);

/* An Events message whose one event is an outcome that the node makes up. */
typedef struct Verdict {
        Worker__Usage usage;
        Worker__Outcome outcome;
        Worker__Event event, *pointer;
        Channel__Events events;
        Message message;
} Verdict;

const Message *verdict_init(Verdict *v, const char *turn_id, uint64_t number, const Error *why);
