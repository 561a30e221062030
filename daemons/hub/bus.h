#pragma once

#include "base/hub-tools.h"
#include "hub/manager.h"

/* The hub's D-Bus objects. Void pointers are the Manager. */

/* manager-bus.c: the main object, and callers */
int manager_serve_bus(Manager *m, Error *error);
/* Fails for a caller that has left, or is fenced. */
int caller_of(Manager *m, sd_bus_message *call, Client **ret, Error *error);
void caller_fence(void *userdata, Client *client, const Hub *hub);

/* backup-bus.c */
int backup_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);

/* hub-bus.c: an object for each hub id */
int hub_bus_add_objects(sd_bus *bus, void *userdata);
void hub_bus_completed(void *userdata, const Completion *completion);

/* agent-bus.c: an object for each agent */
int agent_bus_add_objects(sd_bus *bus, Manager *m);
void agent_bus_changed(void *userdata, const Agent *agent);
void agent_bus_log_grew(void *userdata, const Agent *agent);
/* Ends the log reads that @client is waiting in. */
void agent_bus_client_gone(Manager *m, const Client *client, const Error *why);

/* overview.c */
int overview_add_methods(sd_bus *bus, Manager *m);
/* The first nodes and agents, and the totals. */
void overview_set_lists(Json *view, const Model *model, size_t n_max);
/* The agent with this id, or the one whose id starts with it: among those of @only, unless that is NULL. */
int agent_by_prefix(const Model *model, const Hub *only, const char *typed, Agent **ret, Error *error);

/* A call to a hub id's object. */
typedef struct ToolCall {
        Manager *manager;
        Engine *engine;
        sd_bus_message *call;
        Client *client;
        Hub *hub;
        /* Checked against the tool's input. */
        Json *arguments;
} ToolCall;

/* Takes over @result. Returns 0, for a tool to return. */
static inline int tool_reply(const ToolCall *t, Json *result) {
        (void) manager_reply_json(t->manager, t->call, result);
        return 0;
}

/* inbox.c */
int inbox_peek(const ToolCall *t, uint64_t after_seq, uint64_t timeout_ms, Error *error);
void inbox_changed(Manager *m, const Hub *hub);
void inbox_client_gone(Manager *m, const Client *client, const Error *why);

/* hook-tools.c */
int create_hook(const ToolCall *t, Error *error);
int revoke_hook(const ToolCall *t, Error *error);
int list_hooks(const ToolCall *t, Error *error);

/* monitor-tools.c */
int start_monitor(const ToolCall *t, Error *error);
int stop_monitor(const ToolCall *t, Error *error);
int list_monitors(const ToolCall *t, Error *error);

/* petition-bus.c */
int petition_bus_add_methods(sd_bus *bus, Manager *m);
void petition_bus_changed(void *userdata, const Petition *petition, const char *outcome);
int ask_owner(const ToolCall *t, Error *error);
int request_approval(const ToolCall *t, Error *error);

/* schedule-tools.c */
int create_schedule(const ToolCall *t, Error *error);
int remove_schedule(const ToolCall *t, Error *error);
int list_schedules(const ToolCall *t, Error *error);

/* tools.c */
/* Among those of the call's hub id. */
int find_agent(const ToolCall *t, const char *typed, Agent **ret, Error *error);
/* Replies, now or later, unless it fails. */
int tools_call(ToolId tool, const ToolCall *t, Error *error);
void tools_answer_wait(void *userdata, Waiter *waiter, const Batch *batch, const Error *error);
/* Makes the client's wait with that cookie return now, empty. */
void tools_cancel_wait(Engine *e, Client *client, uint64_t cookie);
