#pragma once

#include "nfltrctl/client.h"

#define ANSWERED_KEPT 64
#define INBOX_URI "orch://hub/inbox"
#define META(key) "io.modelcontextprotocol/" key

/* clang-format off */
#define SESSION_OPTIONS \
        { "hub-id", "ID", "Hold this hub id (default: one for the project directory)" }, \
        { "hub-max-tokens", "N", "Stop the hub id's agents once they have used this many" }, \
        { "hub-max-usd", "X", "The same for their cost; needs --hub-max-tokens" }
/* clang-format on */

/* 0 is no cap. */
typedef struct McpBudget {
        uint64_t max_tokens;
        double max_usd;
        bool is_applied;
} McpBudget;

typedef struct McpInbox {
        /* The ids of subscriptions/listen requests, and null for resources/subscribe. */
        Json *subscriptions;
        sd_bus_slot *match;
        uint64_t last_seq;
        usec_t retry_at;
} McpInbox;

typedef struct ToolCall ToolCall;

/* One MCP session on standard input and output, and the hub id that it holds. */
typedef struct Mcp {
        Client hub;
        char *hub_id, *session_id, *description;
        bool is_exact, is_fenced;
        uint64_t epoch;
        /* The connection that the calls in flight were sent on. */
        sd_bus *bus;

        TAILQ_HEAD(, ToolCall) calls;
        size_t n_calls;
        /* The last waits, each {id, seqs}, since a cancellation can cross its reply. */
        Json *answered;

        McpBudget budget;
        McpInbox inbox;
} Mcp;

/* mcp.c: JSON-RPC. These take over @result and @params, and return false if the client is gone. */
bool mcp_send_result(Json *request, Json *result);
bool mcp_send_notification(const char *method, Json *params);

const char *mcp_project_directory(void);

/* mcp-budget.c */
int mcp_budget_parse(const Cli *cli, McpBudget *ret, Error *error);
int mcp_budget_apply(Mcp *m, Error *error);

/* mcp-inbox.c */
Json *mcp_inbox_describe(void);
int mcp_inbox_read(Mcp *m, Json **ret, Error *error);
/* Returns false if there are too many. */
bool mcp_inbox_subscribe(Mcp *m, Json *id);
void mcp_inbox_unsubscribe(Mcp *m, Json *id);
/* Follows the hub across a restart. Returns how long it is until more is due. */
usec_t mcp_inbox_advance(Mcp *m);
void mcp_inbox_done(McpInbox *inbox);

/* mcp-calls.c: the hub */
int mcp_attach(Mcp *m, Error *error);
void mcp_call_tool(Mcp *m, Json *request, ToolId tool);
void mcp_cancel(Mcp *m, Json *request_id);
void mcp_cancel_waits(Mcp *m);
/* Does all that can be done without waiting. Returns how long it is until more is due. */
usec_t mcp_advance(Mcp *m);
void mcp_done(Mcp *m);
