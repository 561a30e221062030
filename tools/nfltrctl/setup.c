/* One machine as a whole fleet. */

#include <netinet/in.h>

#include "base/parse.h"
#include "nfltrctl/join.h"
#include "nfltrctl/network-setup.h"
#include "nfltrctl/node-options.h"
#include "nfltrctl/packages.h"
#include "nfltrctl/setup.h"
#include "nfltrctl/toolchains.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

/* Below the ephemeral range, so that no outgoing connection holds the port at the next boot. */
#define PORTS_TO_TRY 1000
#define REPORT_TIMEOUT (30 * USEC_PER_SEC)

int listen_on_loopback(uint16_t *port) {
        struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };
        _cleanup_close_ int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int) { 1 }, sizeof(int)) < 0 ||
            bind(fd, &address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
            getsockname(fd, &address, &(socklen_t) { sizeof(address) }) < 0)
                return errno_result(-1);

        *port = ntohs(address.sin_port);
        return TAKE_FD(fd);
}

static int join_with(Client *member, const char *token, Error *error) {
        return client_call(member, (Method) { "Join", .interface = MEMBER_INTERFACE }, NULL, error, "ss",
                           token, "");
}

static int join_hub(Client *hub, Error *error) {
        _cleanup_json_ Json *before = NULL, *after = NULL;
        _cleanup_client_ Client relay = {};
        _cleanup_free_ char *token = NULL;
        int r;

        client_open_at(&relay, &hub->layout, &relay_service);
        if ((r = client_properties(hub, NULL, &before, error)) < 0 ||
            (!json_get(before, "name") && ((r = client_call_string(&relay, (Method) { "CreateAccount" },
                                                                   &token, error, "s", "local")) < 0 ||
                                           (r = join_with(hub, token, error)) < 0)))
                return r;
        return member_await(hub, &after, error);
}

static int join_node(Client *node, Client *hub, Error *error) {
        _cleanup_json_ Json *properties = NULL;
        _cleanup_free_ char *token = NULL;
        char host[NAME_SIZE];

        int r = client_properties(node, NULL, &properties, error);
        if (r < 0)
                return r;

        const char *name = json_get_string(properties, "name"),
                   *wanted = json_get_string(properties, "configured_name");
        if (name && wanted && !streq(name, wanted))
                print_note("This node keeps the name %s, under which it joined.", name);
        if (name)
                return 0;

        name_from_hostname("", host);
        r = client_call_string(hub, (Method) { "Invite" }, &token, error, "ss", wanted ?: host, "node");
        return r < 0 ? r : join_with(node, token, error);
}

static int await_report(Client *hub, const char *name, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object();

        for (usec_t deadline = clock_now(CLOCK_MONOTONIC) + REPORT_TIMEOUT;
             clock_now(CLOCK_MONOTONIC) < deadline; usleep(5 * USEC_PER_MSEC)) {
                _cleanup_json_ Json *result = NULL;

                int r = hub_call_tool(hub, CLI_HUB_ID, TOOL_LIST_NODES, arguments, &result, error);
                if (r < 0)
                        return r;

                Json *nodes = json_get(result, "nodes");
                for (size_t i = 0; i < json_length(nodes); i++)
                        if (json_string_is(json_at(nodes, i), "machine", name) &&
                            json_string_is(json_at(nodes, i), "state", "connected") &&
                            json_get_unsigned(json_at(nodes, i), "max_agents") > 0)
                                return 0;
                json_set(arguments, "after", json_object_get(json_get(result, "next_after")));
        }
        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                         "The hub does not see the node %s. Has that joined another fleet?", name);
}

int form_fleet(const Cli *cli, const Layout *layout, Error *error) {
        _cleanup_client_ Client hub = {}, node = {};
        _cleanup_json_ Json *properties = NULL;
        int r;

        client_open_at(&hub, layout, &hub_service);
        client_open_at(&node, layout, &node_service);
        if ((r = join_hub(&hub, error)) < 0 || (r = join_node(&node, &hub, error)) < 0 ||
            (r = member_await(&node, &properties, error)) < 0)
                return r;

        const char *name = strempty(json_get_string(properties, "name"));
        if ((r = await_report(&hub, name, error)) < 0)
                return r;

        print_harness_problems(properties);
        if (cli->json)
                print_json(properties);
        else
                printf("ready: the node %s runs %u agents at a time, through the relay at %s\n", name,
                       (unsigned) json_get_unsigned(properties, "max_agents"),
                       strempty(json_get_string(properties, "relay")));
        return flush_output(error);
}

static int set_up_relay(const Layout *layout, Error *error) {
        _cleanup_(config_file_done) ConfigFile config = {};
        _cleanup_json_ Json *membership = NULL;
        _cleanup_free_ char *address = NULL;
        _cleanup_client_ Client hub = {};

        int r = config_file_open(&config, layout, "relay", error);
        if (r < 0)
                return r;
        if ((address = config_file_get(&config, "Address")))
                return relay_bring_up(layout, &config, NULL, error);

        /* A hub that has joined without a relay here uses one elsewhere. */
        client_open_at(&hub, layout, &hub_service);
        r = client_properties(&hub, NULL, &membership, error);
        if (r < 0 || json_get(membership, "name"))
                return r;

        for (uint16_t port = RELAY_PORT; port < RELAY_PORT + PORTS_TO_TRY && !address; port++) {
                _cleanup_close_ int fd = listen_on_loopback(&port);

                if (fd >= 0)
                        address = xasprintf("127.0.0.1:%u", port);
        }
        if (!address)
                return error_set(error, ERROR_INTERNAL,
                                 "Found no free port on 127.0.0.1. Is the loopback interface up?");

        config_file_set(&config, "Address", address);
        return relay_bring_up(layout, &config, address, error);
}

static int set_up_node(const Layout *layout, const ConfigFile *config, Error *error) {
        int r = layout->scope == SCOPE_USER && geteuid() != 0 ? toolchains_share(config, error) : 0;

        if (r > 0)
                r = units_control(layout, "stop nfltr-node.service", error);
        return r < 0 ? r : daemon_bring_up(layout, config, error);
}

static int run_setup(const Cli *cli, Error *error) {
        _cleanup_(config_file_done) ConfigFile hub = {}, node = {};
        _cleanup_(layout_done) Layout layout = {};
        int r;

        if ((r = cli_layout(cli, NULL, &layout, error)) < 0)
                return r;
        if (layout.scope == SCOPE_DIRECTORY)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "setup enables units. Unset NFLTR_DIR, or use `nfltrctl up`.");

        /* A hub that is set up already may have its relay elsewhere. */
        _cleanup_free_ char *hub_config = layout_config_path(&layout, "hub");
        if ((r = packages_require(access(hub_config, F_OK) < 0 ? "hub node relay" : "hub node", error)) <
                    0 ||
            (r = units_prepare(&layout, error)) < 0 || (r = network_adopt(&layout, error)) < 0 ||
            (r = config_file_open(&hub, &layout, "hub", error)) < 0 ||
            (r = config_file_open(&node, &layout, "node", error)) < 0 ||
            (r = node_options_apply(cli, &node, error)) < 0 ||
            (r = daemon_bring_up(&layout, &hub, error)) < 0 || (r = set_up_relay(&layout, error)) < 0 ||
            (r = set_up_node(&layout, &node, error)) < 0 || (r = form_fleet(cli, &layout, error)) < 0)
                return r;

        units_linger(&layout);
        print_note("To let Claude Code spawn agents: claude mcp add nfltr -- nfltrctl mcp");
        return 0;
}

const Verb verb_setup = {
        "setup",
        "",
        "Make this one machine a whole fleet, as systemd units",
        run_setup,
        0,
        0,
        .takes_node_options = true,
        .details = "As root it enables system units, and otherwise lingering user units. The relay listens\n"
                   "on loopback only. Run it again with other options to describe the node anew.\n"
                   "An ordinary user's agents can read that user's cargo, rustup, nvm, pyenv and\n"
                   "~/.local/bin.\n",
};
