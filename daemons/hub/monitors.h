#pragma once

#include "hub/engine.h"

/* A monitor is a command on one node whose lines become events. To its node it is a turn without a slot. */

#define MONITORS_PER_HUB_MAX 32
/* A monitor's lines wait on its node while this many are unread. */
#ifndef MONITOR_WINDOW
#define MONITOR_WINDOW 192
#endif
/* Any more are dropped. Only a stop, or a node that heeds no Pull, gets that far. */
#define MONITOR_UNREAD_MAX (MONITOR_WINDOW * 8 / 3)

/* The numbers are stored. */
typedef enum MonitorState {
        /* Its node may or may not have heard of it. */
        MONITOR_STARTING = 0,
        MONITOR_RUNNING = 1,
        MONITOR_STOPPING = 2,
        MONITOR_ENDED = 3,
} MonitorState;

struct Monitor {
        Hub *hub;
        char name[NAME_SIZE], agent_id[AGENT_ID_SIZE], turn_id[RANDOM_ID_SIZE];
        /* The arguments of start_monitor. */
        Json *definition;
        Node *node;
        char ledger_id[RANDOM_ID_SIZE];
        MonitorState state;
        /* By CLOCK_REALTIME. */
        usec_t created;
        /* The last event from its node, the last line that one told of, and the last line that was posted.
         */
        uint64_t last_event, last_line, last_posted;
        uint64_t n_dropped;
        ErrorCode reason;

        /* Not stored */
        uint64_t until_line, n_dropped_at_node;
        TAILQ_ENTRY(Monitor) link;
};

/* model.c */
Monitor *model_add_monitor(Model *model, const Monitor *template);
void model_remove_monitor(Model *model, Monitor *monitor);

/* @definition has passed the schema of start_monitor. */
int engine_start_monitor(Engine *e, Hub *hub, Json *definition, Monitor **ret, Error *error);
int engine_find_monitor(const Hub *hub, const char *typed, Monitor **ret, Error *error);
void engine_stop_monitor(Engine *e, Monitor *monitor);

/* For the rest of the engine */

/* Returns false unless the message is about a monitor that @node runs. */
bool take_monitor_message(Engine *e, Node *node, const Message *message);
void reconcile_monitors(Engine *e, Node *node, const Channel__Report *report);
/* The node is lost, or revoked. */
void review_monitors_of(Engine *e, const Node *node);
/* One of a monitor's events has been acknowledged. */
void refill_from_monitor(Engine *e, const HubEvent *event);
