
#include "base/parse.h"
#include "nfltrctl/bring-up.h"
#include "nfltrctl/local-fleet.h"
#include "nfltrctl/network-setup.h"
#include "nfltrctl/node-options.h"
#include "nfltrctl/packages.h"
#include "nfltrctl/toolchains.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

/* Below the ephemeral range, so that no outgoing connection holds the port at the next boot. */
#define PORTS_TO_TRY 1000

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
