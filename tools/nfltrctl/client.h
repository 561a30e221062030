#pragma once

#include "base/bus.h"
#include "base/clock.h"
#include "base/hub-tools.h"
#include "base/names.h"
#include "nfltrctl/remote.h"

typedef struct Service {
        const char *daemon, *bus_name, *path, *interface;
} Service;

extern const Service hub_service, node_service, relay_service;

/* A connection to one daemon: its control socket, or the system bus for whoever may not open that. */
typedef struct Client {
        const Service *service;
        /* With -H there is a remote, and the layout has nothing but its scope. */
        Remote *remote;
        Layout layout;
        sd_bus *bus;
        /* How long to keep trying a daemon that has answered before. */
        usec_t patience;
        bool has_answered;
        /* How long the daemon may rightly take over the next calls. */
        usec_t call_timeout;
} Client;

int client_open(Client *client, const Cli *cli, const Service *service, Error *error);
/* For a daemon that is being set up. */
void client_open_at(Client *client, const Layout *layout, const Service *service);
void client_done(Client *client);
#define _cleanup_client_ _cleanup_(client_done)

/* Whether the daemon has a configuration. It fails if -H names a machine that cannot be reached. */
int client_is_set_up(Client *client, Error *error);
int nothing_is_set_up(Error *error);
/* The control socket. If that fails, *@ret_wants_bus says whether to use the system bus instead. */
int client_open_socket(const Client *client, bool *ret_wants_bus, Error *error);

/* Where a method is. Without a path, on the service's main object; without an interface, in its main one. */
typedef struct Method {
        const char *name, *path, *interface;
} Method;

/* Calls, and calls again across a restart of the daemon, so the method must be safe to repeat. @ret may be
 * NULL. The values are as for sd_bus_message_append(). */
int client_call(Client *client, Method method, sd_bus_message **ret, Error *error, const char *types, ...);
/* For a method whose result is one string. */
int client_call_string(Client *client, Method method, char **ret, Error *error, const char *types, ...);
/* For one whose result is JSON in a string. */
int client_call_json(Client *client, Method method, Json **ret, Error *error, const char *types, ...);
/* An object's properties, with their names in snake_case. Without a path, the main object's. */
int client_properties(Client *client, const char *path, Json **ret, Error *error);

int malformed_reply(Error *error);
int reply_to_json(sd_bus_message *reply, Json **ret, Error *error);
int hub_call_tool(Client *client, const char *hub_id, ToolId tool, Json *arguments, Json **ret,
                  Error *error);
/* Appends the seq of each completion or event in @list. */
void add_seqs(Json *seqs, Json *list);
/* @method is Acknowledge or Release; @seqs is an array, perhaps empty. */
int hub_settle(Client *client, const char *hub_id, const char *method, Json *seqs, Error *error);
/* These check an id as a person typed it. */
int agent_id_from_typed(const char *typed, char ret[static NAME_SIZE], Error *error);
int agent_path(const char *typed, char **ret, Error *error);
/* The id that @typed is, or is a unique prefix of. */
int agent_find(Client *hub, const char *typed, char ret[static NAME_SIZE], Error *error);
/* Gives the agent as Agent.Show has it. */
int agent_show(Client *hub, const char *agent, Json **ret, Error *error);
/* The hub id that --hub-id names, else the one that @agent belongs to, else the command line's own. */
int hub_choose_id(Client *client, const Cli *cli, const char *agent, char **ret, Error *error);
