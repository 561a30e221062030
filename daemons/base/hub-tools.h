#pragma once

#include "base/schema.h"

#define CLI_HUB_ID "cli"
#define SPAWN_BATCH_MAX 100
#define WAIT_TIMEOUT_DEFAULT_MS 30000
#define WAIT_TIMEOUT_MAX_MS 600000
/* Claude Code shows a model no reply of more than about 50,000 characters. MCP's frames need the rest. */
#define REPLY_SIZE_MAX 42000

typedef enum ToolId {
        TOOL_SPAWN_AGENT,
        TOOL_SPAWN_AGENTS,
        TOOL_SEND_MESSAGE,
        TOOL_WAIT_FOR_AGENTS,
        TOOL_GET_RESULT,
        TOOL_GET_EVENT,
        TOOL_STOP_AGENT,
        TOOL_LIST_AGENTS,
        TOOL_LIST_NODES,
        TOOL_LIST_WORKER_PEERS,
        TOOL_LIST_FILES,
        TOOL_READ_FILE,
        TOOL_START_MONITOR,
        TOOL_STOP_MONITOR,
        TOOL_LIST_MONITORS,
        TOOL_CREATE_SCHEDULE,
        TOOL_DELETE_SCHEDULE,
        TOOL_LIST_SCHEDULES,
        TOOL_CREATE_HOOK,
        TOOL_REVOKE_HOOK,
        TOOL_LIST_HOOKS,
        TOOL_ASK_OWNER,
        TOOL_REQUEST_APPROVAL,
        TOOL_FETCH_BRANCH,
        _TOOL_MAX,
} ToolId;

/* The one declaration of a hub tool. The D-Bus method, the MCP tool and the manual's page follow from it. */
typedef struct Tool {
        /* A tool without a method is nfltrctl's own, since it works on the caller's files. */
        const char *name, *method, *description;
        const Field *input, *output;
        bool is_read_only;
} Tool;

extern const Tool hub_tools[_TOOL_MAX];
extern const char hub_instructions[];
