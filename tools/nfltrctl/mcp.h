#pragma once

#include "nfltrctl/client.h"

#define ANSWERED_KEPT 64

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
} Mcp;

/* mcp.c: JSON-RPC. These take over @result and @params, and return false if the client is gone. */
bool mcp_send_result(Json *request, Json *result);
bool mcp_send_notification(const char *method, Json *params);

/* mcp-calls.c: the hub */
int mcp_attach(Mcp *m, Error *error);
void mcp_call_tool(Mcp *m, Json *request, ToolId tool);
void mcp_cancel(Mcp *m, Json *request_id);
void mcp_cancel_waits(Mcp *m);
/* Does all that can be done without waiting. Returns how long it is until more is due. */
usec_t mcp_advance(Mcp *m);
void mcp_done(Mcp *m);
