#include <inttypes.h>

#include "nfltrctl/client.h"
#include "nfltrctl/petitions.h"
#include "nfltrctl/share.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/top.h"
#include "nfltrctl/tunnels.h"
#include "nfltrctl/verbs.h"

#define LABEL_WIDTH 14
#define STATUS_TIMEOUT (10 * USEC_PER_SEC)

static void add_hub_ids(Client *hub, Json *status) {
        _cleanup_json_ Json *overview = NULL, *listing = NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        uint32_t n_pending, n_undelivered;
        const char *id, *holder, *path;
        Error ignored;

        if (overview_fetch(hub, (Window) {}, (Window) {}, &overview, &ignored) < 0 ||
            client_call(hub, (Method) { "ListHubs" }, &reply, &ignored, "") < 0)
                return;

        json_set(status, "fleet", json_object_get(json_get(overview, "fleet")));
        json_set(status, "sources", json_object_get(json_get(overview, "sources")));
        if (petitions_fetch(hub, &listing, &ignored) >= 0)
                json_set_unsigned(status, "petitions", json_length(json_get(listing, "petitions")));

        Json *hubs = json_set(status, "hub_ids", json_new_array());

        (void) sd_bus_message_enter_container(reply, 'a', "(ssuuo)");
        while (sd_bus_message_read(reply, "(ssuuo)", &id, &holder, &n_pending, &n_undelivered, &path) > 0) {
                Json *entry = json_append(hubs, json_new_object());

                json_set_string(entry, "hub_id", id);
                json_set_string(entry, "holder", holder);
                json_set_unsigned(entry, "pending", n_pending);
                json_set_unsigned(entry, "undelivered", n_undelivered);
        }
}

static void add_details(Client *member, Json *status) {
        Json *shares;
        Error ignored;

        /* A look at the status should not ask for a password. Who may not see this does without. */
        (void) sd_bus_set_allow_interactive_authorization(member->bus, false);
        if (member->service == &hub_service)
                add_hub_ids(member, status);
        if (shares_fetch(member, &shares, &ignored) >= 0)
                json_set(status, "shares", shares);
}

/* Gives NULL if the daemon is neither set up nor running. */
static int query(const Cli *cli, const Service *service, Json **ret, Error *error) {
        static const char *const scopes[] = {
                [SCOPE_SYSTEM] = "system", [SCOPE_USER] = "user", [SCOPE_DIRECTORY] = "directory"
        };
        _cleanup_client_ Client client = {};
        Json *tunnels;

        int r = client_open(&client, cli, service, error);
        if (r < 0)
                return r;

        int is_set_up = client_is_set_up(&client, error);
        if (is_set_up < 0)
                return is_set_up;

        client.patience = 0;
        client.call_timeout = STATUS_TIMEOUT;
        *ret = NULL;

        bool is_running = client_properties(&client, NULL, ret, error) >= 0;
        if (!is_running && !is_set_up)
                return 0;

        if (!is_running)
                json_set_string(*ret = json_new_object(), "problem", error->message);
        else if (service != &relay_service)
                add_details(&client, *ret);
        if (is_running && service != &relay_service && tunnels_fetch(&client, &tunnels, error) >= 0)
                json_set(*ret, "tunnels", tunnels);
        json_set_bool(*ret, "running", is_running);
        json_set_string(*ret, "scope", scopes[client.layout.scope]);
        return 0;
}

#define LINE(label, ...)                                              \
        ({                                                            \
                _cleanup_free_ char *value_ = xasprintf(__VA_ARGS__); \
                print_field(LABEL_WIDTH, label, value_);              \
        })

static void print_share(Json *share) {
        LINE("Share", "%s to %s%s %s", strempty(json_get_string(share, "url")),
             strempty(json_get_string(share, "target")),
             json_get_bool(share, "served") ? "" : ", not served.",
             strempty(json_get_string(share, "problem")));
}

static void print_membership(Json *s) {
        if (json_get_bool(s, "joining") || json_get(s, "join_problem"))
                LINE("Joining", "%s %s", json_get_bool(s, "joining") ? "keeps trying." : "has stopped.",
                     strempty(json_get_string(s, "join_problem")));
        if (!json_get(s, "name"))
                LINE("Fleet", "none joined");
        else {
                LINE("Name", "%s (%s)", json_get_string(s, "name"), strempty(json_get_string(s, "role")));
                LINE("Relay", "%s, %s %s", strempty(json_get_string(s, "relay")),
                     json_get_bool(s, "connected") ? "connected" : "not connected.",
                     strempty(json_get_string(s, "problem")));
        }
        tunnels_print_status(json_get(s, "tunnels"), LABEL_WIDTH);
        for (size_t i = 0; i < json_length(json_get(s, "shares")); i++)
                print_share(json_at(json_get(s, "shares"), i));
}

static void print_hub(Json *s) {
        Json *fleet = json_get(s, "fleet"), *hubs = json_get(s, "hub_ids");

        print_membership(s);
        if (fleet)
                LINE("Slots", "%" PRIu64 " of %" PRIu64 " free",
                     json_get_unsigned(fleet, "free_agent_slots"),
                     json_get_unsigned(fleet, "node_max_agents"));
        if (json_get_unsigned(fleet, "nodes_unreachable") > 0)
                LINE("Nodes", "%" PRIu64 " unreachable; see `nfltrctl nodes`",
                     json_get_unsigned(fleet, "nodes_unreachable"));
        if (json_get_unsigned(s, "petitions") > 0)
                LINE("For you", "%" PRIu64 " waiting; see `nfltrctl approve` and `nfltrctl answer`",
                     json_get_unsigned(s, "petitions"));

        for (size_t i = 0; i < json_length(hubs); i++) {
                Json *hub = json_at(hubs, i);
                const char *holder = json_get_string(hub, "holder"),
                           *id = strempty(json_get_string(hub, "hub_id"));
                _cleanup_buffer_ Buffer sources = {};

                overview_append_sources(&sources, json_get(s, "sources"), id);
                LINE("Hub id", "%s: %" PRIu64 " at work, %" PRIu64 " undelivered%s%s%s", id,
                     json_get_unsigned(hub, "pending"), json_get_unsigned(hub, "undelivered"),
                     buffer_string(&sources), holder ? "; held by " : "", strempty(holder));
        }
}

static void print_node(Json *s) {
        print_membership(s);
        LINE("Agents", "%" PRIu64 " of %" PRIu64 " slots in use", json_get_unsigned(s, "running_agents"),
             json_get_unsigned(s, "max_agents"));
        if (json_get_unsigned(s, "monitors") > 0)
                LINE("Monitors", "%" PRIu64, json_get_unsigned(s, "monitors"));
        if (json_get_bool(s, "draining"))
                LINE("Draining", "it takes no new turn until `nfltrctl node resume`");

        if (json_get(s, "sandbox_problem"))
                LINE("Sandbox", "cannot be built. %s", json_get_string(s, "sandbox_problem"));
        else if (json_get_unsigned(s, "max_agents") == 0)
                LINE("Sandbox", "being checked");
        else {
                LINE("Sandbox", "%s, %s", json_get_bool(s, "sandboxed") ? "full" : "none (--sandbox=none)",
                     json_get_bool(s, "scopes") ? "with a scope for each agent" :
                                                  "without scopes or limits, since no service manager runs");
                json_object_object_foreach(json_get(s, "harnesses"), name, problem)
                        LINE("Harness", "%s%s%s", name, problem ? " cannot run. " : "",
                             strempty(json_object_get_string(problem)));
        }
}

static void print_relay(Json *s) {
        LINE("Address", "%s", json_get_string(s, "address") ?: "none; run `nfltrctl relay init`");
        LINE("Machines", "%" PRIu64 " of %" PRIu64 " connected", json_get_unsigned(s, "sessions"),
             json_get_unsigned(s, "machines"));
}

static int run_status(const Cli *cli, Error *error) {
        static const struct {
                const Service *service;
                void (*print)(Json *status);
        } daemons[] = { { &hub_service, print_hub },
                        { &node_service, print_node },
                        { &relay_service, print_relay } };
        _cleanup_json_ Json *all = json_new_object();
        size_t n_found = 0, n_running = 0;

        for (size_t i = 0; i < ELEMENTSOF(daemons); i++) {
                const char *name = daemons[i].service->daemon;
                Json *status;

                int r = query(cli, daemons[i].service, &status, error);
                if (r < 0)
                        return r;
                if (!json_set(all, name, status))
                        continue;

                bool is_running = json_get_bool(status, "running");

                n_running += is_running;
                if (n_found++ > 0 && !cli->json)
                        putchar('\n');
                if (cli->json)
                        continue;

                _cleanup_free_ char *heading =
                        xasprintf("nfltr-%s (%s)", name, json_get_string(status, "scope"));

                print_styled(stdout, is_running ? STYLE_HEADING : STYLE_BAD, heading);
                putchar('\n');
                if (is_running)
                        daemons[i].print(status);
                else
                        LINE("Stopped", "%s", json_get_string(status, "problem"));
        }

        if (n_found == 0)
                return nothing_is_set_up(error);
        if (cli->json)
                print_json(all);
        return n_running == n_found ? EXIT_SUCCESS : EXIT_UNREACHABLE;
}

const Verb verb_status = { "status",   "", "Show this machine's hub, node and relay (the default)",
                           run_status, 0,  0 };
