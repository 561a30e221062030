#pragma once

#include <systemd/sd-bus.h>

#include "base/json.h"

/* The names that daemons and nfltrctl share. */
#define HUB_BUS_NAME "xyz.nfltr.Hub1"
#define HUB_PATH "/xyz/nfltr/Hub1"
#define HUB_HUBS_PATH HUB_PATH "/hub"
#define HUB_AGENTS_PATH HUB_PATH "/agent"
#define HUB_MANAGER_INTERFACE HUB_BUS_NAME ".Manager"
#define HUB_INTERFACE HUB_BUS_NAME ".Hub"
#define AGENT_INTERFACE HUB_BUS_NAME ".Agent"

#define NODE_BUS_NAME "xyz.nfltr.Node1"
#define NODE_PATH "/xyz/nfltr/Node1"
#define NODE_INTERFACE NODE_BUS_NAME ".Manager"

#define RELAY_BUS_NAME "xyz.nfltr.Relay1"
#define RELAY_PATH "/xyz/nfltr/Relay1"
#define RELAY_INTERFACE RELAY_BUS_NAME ".Manager"

/* On the hub's and the node's main object. */
#define MEMBER_INTERFACE "xyz.nfltr.Member1"
#define TUNNELS_INTERFACE "xyz.nfltr.Tunnels1"
#define SHARES_INTERFACE "xyz.nfltr.Shares1"

#define BUS_ERROR_PREFIX "xyz.nfltr.Error."

#define _cleanup_message_ _cleanup_(sd_bus_message_unrefp)
#define _cleanup_bus_error_ _cleanup_(sd_bus_error_free)

/* Answers @call with BUS_ERROR_PREFIX and the code's name. Returns 1, for a method to return. */
int bus_reply_error(sd_bus_message *call, const Error *error);
#define bus_refuse(call, code, ...)                             \
        ({                                                      \
                Error refusal_;                                 \
                (void) error_set(&refusal_, code, __VA_ARGS__); \
                bus_reply_error(call, &refusal_);               \
        })

/* The uid of whoever sent @call, as text that lasts until the next call of this. Empty if they have left. */
const char *bus_caller_uid(sd_bus_message *call);

/* Answers @call at once, with @value as a string. */
int bus_reply_json(sd_bus_message *call, Json *value);

/* The way back. Returns a negative errno. */
int error_from_bus(Error *error, const sd_bus_error *bus_error);

/* The object below @prefix for @id. */
char *bus_object_path(const char *prefix, const char *id);
/* The way back. Gives "" for any other path. */
char *bus_object_id(const char *path, const char *prefix);
