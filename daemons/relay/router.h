#pragma once

#include "base/error.h"
#include "base/index.h"
#include "net/certificate.h"
#include "net/tally.h"
#include "relay.pb-c.h"
#include "relay/feed.h"

/* The relay's rules: who is who, who is present, and who may reach whom. No I/O. A stream is whatever the
 * adapter passes in; the router only hands it back. */

#define ROUTES_PER_PAIR_MAX 8
/* Of either direction. It leaves a node half of its calls for its channels. */
#define LINKS_PER_MACHINE_MAX 128
#define GUESTS_PER_ACCOUNT_MAX 1024

#define SESSION_EVENT(KIND, member, value)                                                    \
        (&(Relay__SessionEvent) { PROTOBUF_C_MESSAGE_INIT(&relay__session_event__descriptor), \
                                  RELAY__SESSION_EVENT__KIND_##KIND, .member = (value) })

typedef struct Account Account;
typedef struct Machine Machine;

typedef struct Route {
        uint64_t id;
        Machine *from, *to;
        /* The callee's is NULL until it has accepted. */
        void *caller, *callee;
        bool is_link;
        TAILQ_ENTRY(Route) from_link, to_link;
} Route;

struct Machine {
        Account *account;
        char name[NAME_SIZE], key_hash[KEY_HEX_SIZE];
        Role role;
        /* A script of the same name, which ends with this machine and is in no list; and the way back. */
        Machine *deputy, *principal;
        Tally *tally;
        char stamp[RANDOM_ID_SIZE];
        size_t n_unsynced_stamps;

        void *session;
        uint64_t session_id;
        char instance_id[NAME_SIZE];
        /* It has one while it has a session. */
        Listing *listing;
        /* Grows along the account's list, from 1. */
        uint64_t position;
        TAILQ_HEAD(, Route) outgoing, incoming;
        bool takes_links;
        size_t n_links;
        /* The adapter's. */
        LIST_HEAD(, Exchange) exchanges;
        TAILQ_ENTRY(Machine) link, hub_link;
};

struct Account {
        char name[NAME_SIZE];
        /* The visitors of its shares have their own, so that they can crowd out only each other. */
        Tally *tally, *visitors;
        /* Scripts are in the list and the index of machines, but counted apart. */
        size_t n_machines, n_scripts, n_guests;
        Index machines_by_name;
        uint64_t last_position;
        Feed feed;
        /* A guest has neither name nor role, and is not stored. It can only dial the owner. */
        TAILQ_HEAD(, Machine) machines, present_hubs, guests;
        TAILQ_ENTRY(Account) link;
};

typedef struct RouterActions {
        void (*notify)(void *session, const Relay__SessionEvent *event);
        /* The router has forgotten @stream, and the adapter ends it. NULL is a clean end. */
        void (*end)(void *stream, const Error *error);
        /* The machine is about to be freed, and the adapter empties its exchanges. */
        void (*forget)(Machine *machine, const Error *why);
} RouterActions;

typedef struct Router {
        const RouterActions *actions;
        TAILQ_HEAD(, Account) accounts;
        Index accounts_by_name, machines_by_key;
        uint64_t last_route_id, last_session_id;
        size_t n_machines, n_sessions;
} Router;

void router_init(Router *router, const RouterActions *actions);
void router_done(Router *router);

/* If the key is known, only returns its machine. ROLE_NONE makes a guest, which may oust the oldest. */
Machine *router_add_machine(Router *router, const char *account, const char *name, Role role,
                            const Key *key_hash);
/* Does nothing if the key is known. */
void router_set_deputy(Router *router, Machine *machine, const Key *key_hash);
/* Ends its streams. Does nothing if there is no such machine. */
void router_remove_machine(Router *router, const char *account, const char *name);
void router_remove_guests(Router *router, const char *account);
/* The empty Account stays, since connections point to it. */
void router_empty_account(Router *router, const char *account);
Machine *router_authenticate(const Router *router, const Key *key_hash);

int refuse_script(Error *error);

/* Neither a guest nor a deputy. */
static inline bool machine_is_enrolled(const Machine *machine) {
        return machine->role != ROLE_NONE && !machine->principal;
}

int router_open_session(Router *router, Machine *machine, const Relay__Hello *hello, void *stream,
                        Error *error);
/* Ends the session and the machine's routes, except for links that are under way. */
void router_close_session(Router *router, Machine *machine, const Error *why);
Relay__Machine machine_describe(Machine *machine);
/* For a machine that has a session. */
int machine_set_operator_labels(Machine *machine, Labels labels, Error *error);

int router_dial(Router *router, Machine *from, const char *target, void *stream, Route **ret, Error *error);
int router_link(Router *router, Machine *from, const char *target, void *stream, Route **ret, Error *error);
int router_accept(Machine *machine, uint64_t id, void *stream, Route **ret, Error *error);
/* Ends both streams. */
void router_close_route(Router *router, Route *route, const Error *why);

/* For a relay that is stopping: ends every route, and then every session. */
void router_close_routes(Router *router);
void router_dismiss(Router *router, usec_t retry_after);
extern const Error relay_draining;
