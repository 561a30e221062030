#include "relay/router.h"
#include "base/text.h"
#include "net/grpc.h"

const Error relay_draining = { ERROR_RELAY_DRAINING, "The relay is stopping." };
static const Error key_replaced = { ERROR_UNAUTHENTICATED, "This key has been replaced." };
static const Error peer_gone = { ERROR_AGENT_OFFLINE, "The other machine has left the relay." };

void router_init(Router *router, const RouterActions *actions) {
        *router = (Router) { .actions = actions };
        TAILQ_INIT(&router->accounts);
}

void router_close_route(Router *router, Route *route, const Error *why) {
        TAILQ_REMOVE(&route->from->outgoing, route, from_link);
        TAILQ_REMOVE(&route->to->incoming, route, to_link);
        route->from->n_links -= route->is_link;
        route->to->n_links -= route->is_link;

        router->actions->end(route->caller, why);
        if (route->callee)
                router->actions->end(route->callee, why);
        free(route);
}

static Presence__Peer machine_presence(const Machine *machine) {
        Presence__Peer peer = PRESENCE__PEER__INIT;

        peer.name = (char *) machine->name;
        peer.role = (Trust__Role) machine->role;
        peer.instance_id = (char *) machine->instance_id;
        return peer;
}

Relay__Machine machine_describe(Machine *machine) {
        Relay__Machine description = RELAY__MACHINE__INIT;

        description.account = machine->account->name;
        description.name = machine->name;
        description.role = (Trust__Role) machine->role;
        description.stamp = machine->stamp;
        return description;
}

static void tell_presence(Router *router, const Machine *hub, const Machine *node) {
        Presence__Peer peer = machine_presence(node);

        router->actions->notify(hub->session, node->session ? SESSION_EVENT(ARRIVED, arrived, &peer) :
                                                              SESSION_EVENT(DEPARTED, departed, &peer));
}

static void announce_node(Router *router, const Machine *node) {
        const Machine *hub;

        TAILQ_FOREACH(hub, &node->account->present_hubs, hub_link)
                tell_presence(router, hub, node);
}

/* A link has connections of its own, and its ends notice by themselves when it is dead. */
static void close_routes(Router *router, Machine *machine, bool spares_links) {
        TAILQ_FOREACH_SAFE(route, &machine->outgoing, from_link)
                if (!spares_links || !route->is_link)
                        router_close_route(router, route, &peer_gone);
        TAILQ_FOREACH_SAFE(route, &machine->incoming, to_link)
                if (!spares_links || !route->is_link || !route->callee)
                        router_close_route(router, route, &peer_gone);
}

void router_close_session(Router *router, Machine *machine, const Error *why) {
        close_routes(router, machine, true);

        if (!machine->session)
                return;

        router->actions->end(TAKE_PTR(machine->session), why);
        router->n_sessions--;
        feed_publish(&machine->account->feed, &machine->listing, NULL);
        if (role_is_hub(machine->role))
                TAILQ_REMOVE(&machine->account->present_hubs, machine, hub_link);
        else
                announce_node(router, machine);
}

int refuse_script(Error *error) {
        return error_set(error, ERROR_PERMISSION_DENIED,
                         "A script's key is only for mailboxes, blobs and reading presence.");
}

int router_open_session(Router *router, Machine *machine, const Relay__Hello *hello, void *stream,
                        Error *error) {
        static const Error reconnected = { ERROR_STREAM_ERROR, "This process has connected again." };
        static const Error replaced = {
                ERROR_SESSION_REPLACED, "Another process has connected to the relay with this machine's key."
        };
        const Machine *other;

        if (machine->role == ROLE_NONE)
                return error_set(error, ERROR_PERMISSION_DENIED, "A guest may only dial the owner.");
        if (machine->role == ROLE_SCRIPT)
                return refuse_script(error);
        if (hello->version != RELAY_PROTOCOL_VERSION)
                return error_set(error, ERROR_VERSION_REFUSED, "The relay speaks version %d, not %u.",
                                 RELAY_PROTOCOL_VERSION, hello->version);
        if (!name_is_valid(hello->instance_id))
                return error_set(error, ERROR_INVALID_ARGUMENT, "An instance id is " NAME_RULE ".");
        if (labels_verify(LABELS_OF(hello, labels), error) < 0)
                return -EINVAL;

        if (machine->session)
                router_close_session(router, machine,
                                     streq(machine->instance_id, hello->instance_id) ? &reconnected :
                                                                                       &replaced);

        machine->session = stream;
        machine->takes_links = hello->takes_links;
        machine->session_id = ++router->last_session_id;
        STRING_COPY(machine->instance_id, hello->instance_id);
        router->n_sessions++;

        Presence__Peer peer = machine_presence(machine);
        feed_publish(&machine->account->feed, &machine->listing,
                     listing_new(&peer, LABELS_OF(hello, labels)));

        Relay__Machine welcome = machine_describe(machine);
        router->actions->notify(stream, SESSION_EVENT(WELCOME, welcome, &welcome));

        if (!role_is_hub(machine->role)) {
                announce_node(router, machine);
                return 0;
        }

        TAILQ_INSERT_TAIL(&machine->account->present_hubs, machine, hub_link);
        TAILQ_FOREACH(other, &machine->account->machines, link)
                if (other->session && other->role == ROLE_NODE)
                        tell_presence(router, machine, other);
        return 0;
}

int machine_set_operator_labels(Machine *machine, Labels labels, Error *error) {
        if (labels_verify(labels, error) < 0)
                return -EINVAL;

        feed_publish(&machine->account->feed, &machine->listing,
                     listing_new(machine->listing->peer, labels));
        return 0;
}

/* Hubs reach nodes, and everyone reaches the owner, who enrols them. */
static bool may_reach(const Machine *from, const Machine *to) {
        return from != to && (to->role == ROLE_OWNER || (role_is_hub(from->role) && to->role == ROLE_NODE));
}

/* One answer whatever the reason, so that a refusal reveals nothing. */
static int refuse_target(const Machine *from, Error *error) {
        if (from->role == ROLE_SCRIPT)
                return refuse_script(error);
        return error_set(error, ERROR_AGENT_OFFLINE, "No machine of that name is connected.");
}

static int open_route(Router *router, Route wanted, Route **ret, Error *error) {
        Relay__Incoming incoming = RELAY__INCOMING__INIT;
        Machine *from = wanted.from, *to = wanted.to;
        size_t n_routes = 0;
        Route *route;

        TAILQ_FOREACH(route, &to->incoming, to_link)
                n_routes += route->from == from && route->is_link == wanted.is_link;
        if (n_routes >= ROUTES_PER_PAIR_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "At most %d %s may lead from one machine to another.", ROUTES_PER_PAIR_MAX,
                                 wanted.is_link ? "links" : "streams");

        *(route = new0(Route, 1)) = wanted;
        route->id = ++router->last_route_id;
        TAILQ_INSERT_TAIL(&from->outgoing, route, from_link);
        TAILQ_INSERT_HEAD(&to->incoming, route, to_link);
        from->n_links += route->is_link;
        to->n_links += route->is_link;

        incoming.call = route->id;
        incoming.from = from->name;
        router->actions->notify(to->session, route->is_link ?
                                                     SESSION_EVENT(INCOMING_LINK, incoming_link, &incoming) :
                                                     SESSION_EVENT(INCOMING, incoming, &incoming));

        *ret = route;
        return 0;
}

int router_dial(Router *router, Machine *from, const char *target, void *stream, Route **ret, Error *error) {
        Machine *to = INDEX_FIND(&from->account->machines_by_name, target, Machine, name);

        if (from->role == ROLE_SCRIPT || !to || !to->session || !may_reach(from, to))
                return refuse_target(from, error);
        return open_route(router, (Route) { .from = from, .to = to, .caller = stream }, ret, error);
}

int router_link(Router *router, Machine *from, const char *target, void *stream, Route **ret, Error *error) {
        Machine *to = INDEX_FIND(&from->account->machines_by_name, target, Machine, name);

        if (!role_is_machine(from->role) || !to || !to->session)
                return refuse_target(from, error);
        if (!to->takes_links)
                return error_set(error, ERROR_VERSION_REFUSED,
                                 "%s is too old for tunnels. Upgrade nfltr there.", to->name);
        if (MAX(from->n_links, to->n_links) >= LINKS_PER_MACHINE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "A machine may have %d links at the relay.",
                                 LINKS_PER_MACHINE_MAX);
        return open_route(router, (Route) { .from = from, .to = to, .caller = stream, .is_link = true }, ret,
                          error);
}

int router_accept(Machine *machine, uint64_t id, void *stream, Route **ret, Error *error) {
        Route *route;

        if (machine->role == ROLE_SCRIPT)
                return refuse_script(error);

        TAILQ_FOREACH(route, &machine->incoming, to_link)
                if (route->id == id && !route->callee) {
                        route->callee = stream;
                        *ret = route;
                        return 0;
                }
        return error_set(error, ERROR_AGENT_OFFLINE, "The caller has hung up.");
}

Machine *router_authenticate(const Router *router, const Key *key_hash) {
        char hex[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(*key_hash), hex);
        return INDEX_FIND(&router->machines_by_key, hex, Machine, key_hash);
}

static Account *ensure_account(Router *router, const char *name) {
        Account *account = INDEX_FIND(&router->accounts_by_name, name, Account, name);

        if (account)
                return account;

        account = new0(Account, 1);
        STRING_COPY(account->name, name);
        account->tally = tally_new(NULL);
        account->visitors = tally_new(NULL);
        TAILQ_INIT(&account->machines);
        TAILQ_INIT(&account->present_hubs);
        TAILQ_INIT(&account->guests);
        TAILQ_INSERT_TAIL(&router->accounts, account, link);
        index_add(&router->accounts_by_name, account->name);
        return account;
}

static void count(Router *router, const Machine *machine, int change) {
        if (machine->role == ROLE_SCRIPT)
                machine->account->n_scripts += change;
        else {
                machine->account->n_machines += change;
                router->n_machines += change;
        }
}

static void machine_free(Router *router, Machine *machine, const Error *why) {
        Account *account = machine->account;

        if (machine->deputy)
                machine_free(router, machine->deputy, why);
        if (!LIST_EMPTY(&machine->exchanges))
                router->actions->forget(machine, why);
        close_routes(router, machine, false);
        router_close_session(router, machine, why);

        if (machine->principal)
                machine->principal->deputy = NULL;
        else if (machine->role == ROLE_NONE) {
                TAILQ_REMOVE(&account->guests, machine, link);
                account->n_guests--;
        } else {
                TAILQ_REMOVE(&account->machines, machine, link);
                index_remove(&account->machines_by_name, machine->name);
                count(router, machine, -1);
        }
        index_remove(&router->machines_by_key, machine->key_hash);
        tally_unref(machine->tally);
        free(machine);
}

static Machine *machine_new(Router *router, Account *account, const char *name, Role role,
                            const Key *key_hash) {
        Machine *machine = new0(Machine, 1);

        *machine = (Machine) { .account = account, .role = role, .tally = tally_new(account->tally) };
        STRING_COPY(machine->name, name);
        hex_encode(KEY_BYTES(*key_hash), machine->key_hash);
        TAILQ_INIT(&machine->outgoing);
        TAILQ_INIT(&machine->incoming);
        index_add(&router->machines_by_key, machine->key_hash);
        return machine;
}

Machine *router_add_machine(Router *router, const char *account, const char *name, Role role,
                            const Key *key_hash) {
        Machine *machine = router_authenticate(router, key_hash);

        /* Nobody keeps a machine out by giving its key to a guest or a deputy first. */
        if (machine && !machine_is_enrolled(machine) && role != ROLE_NONE)
                machine_free(router, machine, &key_replaced);
        else if (machine)
                return machine;

        machine = machine_new(router, ensure_account(router, account), role == ROLE_NONE ? "" : name, role,
                              key_hash);
        if (role == ROLE_NONE) {
                if (machine->account->n_guests >= GUESTS_PER_ACCOUNT_MAX)
                        machine_free(router, TAILQ_FIRST(&machine->account->guests), NULL);
                TAILQ_INSERT_TAIL(&machine->account->guests, machine, link);
                machine->account->n_guests++;
                return machine;
        }

        machine->position = ++machine->account->last_position;
        TAILQ_INSERT_TAIL(&machine->account->machines, machine, link);
        index_add(&machine->account->machines_by_name, machine->name);
        count(router, machine, 1);
        return machine;
}

void router_set_deputy(Router *router, Machine *machine, const Key *key_hash) {
        if (router_authenticate(router, key_hash))
                return;
        if (machine->deputy)
                machine_free(router, machine->deputy, &key_replaced);

        machine->deputy = machine_new(router, machine->account, machine->name, ROLE_SCRIPT, key_hash);
        machine->deputy->principal = machine;
}

void router_remove_machine(Router *router, const char *account_name, const char *name) {
        Account *account = INDEX_FIND(&router->accounts_by_name, account_name, Account, name);
        Machine *machine = account ? INDEX_FIND(&account->machines_by_name, name, Machine, name) : NULL;

        if (machine)
                machine_free(
                        router, machine,
                        machine->role == ROLE_SCRIPT ?
                                &(Error) { ERROR_UNAUTHENTICATED, "The owner has revoked this key." } :
                                &(Error) { ERROR_UNAUTHENTICATED, "The owner has revoked this machine." });
}

void router_remove_guests(Router *router, const char *account) {
        TAILQ_FOREACH_SAFE(guest, &ensure_account(router, account)->guests, link)
                machine_free(router, guest, NULL);
}

void router_empty_account(Router *router, const char *account) {
        router_remove_guests(router, account);
        TAILQ_FOREACH_SAFE(machine, &ensure_account(router, account)->machines, link)
                machine_free(router, machine,
                             &(Error) { ERROR_UNAUTHENTICATED,
                                        "The relay's operator has removed this account." });

        /* The name may go to another fleet. */
        feed_reset(&ensure_account(router, account)->feed);
        ensure_account(router, account)->last_position = 0;
}

void router_close_routes(Router *router) {
        const Account *account;
        Machine *machine;

        TAILQ_FOREACH(account, &router->accounts, link)
                TAILQ_FOREACH(machine, &account->machines, link)
                        TAILQ_FOREACH_SAFE(route, &machine->incoming, to_link)
                                router_close_route(router, route, &relay_draining);
}

static void dismiss(Router *router, Machine *machine, usec_t retry_after) {
        if (!machine->session)
                return;

        router->actions->notify(machine->session,
                                SESSION_EVENT(RETRY_AFTER_MS, retry_after_ms, retry_after / USEC_PER_MSEC));
        router_close_session(router, machine, &relay_draining);
}

void router_dismiss(Router *router, usec_t retry_after) {
        Account *account;
        Machine *machine;

        TAILQ_FOREACH(account, &router->accounts, link) {
                /* Hubs go first, so that none is told that its nodes have left. */
                TAILQ_FOREACH_SAFE(hub, &account->present_hubs, hub_link)
                        dismiss(router, hub, retry_after);
                TAILQ_FOREACH(machine, &account->machines, link)
                        dismiss(router, machine, retry_after);
        }
}

void router_done(Router *router) {
        TAILQ_FOREACH_SAFE(account, &router->accounts, link) {
                router_remove_guests(router, account->name);
                TAILQ_FOREACH_SAFE(machine, &account->machines, link)
                        machine_free(router, machine, &relay_draining);
                index_remove(&router->accounts_by_name, account->name);
                feed_reset(&account->feed);
                tally_unref(account->tally);
                tally_unref(account->visitors);
                free(account);
        }
        TAILQ_INIT(&router->accounts);
}
