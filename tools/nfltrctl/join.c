/* The verbs that build a fleet one role at a time. The daemons do the cryptography. */

#include "nfltrctl/bring-up.h"
#include "nfltrctl/network-setup.h"
#include "nfltrctl/node-options.h"
#include "nfltrctl/packages.h"
#include "nfltrctl/prompt.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

#define FIRST_ATTEMPT_TIMEOUT (3 * USEC_PER_SEC)
#define JOIN_PATIENCE (60 * USEC_PER_SEC)

/* The command that stops whichever of the daemon's units do not run now, or NULL. */
static char *undo_start(const Layout *layout, const char *daemon) {
        _cleanup_free_ char *service = xasprintf("nfltr-%s.service", daemon),
                            *socket = xasprintf("nfltr-%s.socket", daemon);

        if (units_is_active(layout, service))
                return NULL;
        return xasprintf("stop %s %s", service, units_is_active(layout, socket) ? "" : socket);
}

/* Returns 1 if the node is still trying after @patience, or with @is_brief after its first failure. */
static int await_join(Client *node, usec_t patience, bool is_brief, Error *error) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + patience;
        _cleanup_free_ char *told = NULL;

        for (;; usleep((is_brief ? 5 : 100) * USEC_PER_MSEC)) {
                _cleanup_json_ Json *p = NULL;

                int r = client_properties(node, NULL, &p, error);
                if (r < 0)
                        return r;

                const char *problem = json_get_string(p, "join_problem");
                if (!json_get_bool(p, "joining"))
                        return problem ?
                                       error_set(error,
                                                 error_from_name(strempty(json_get_string(p, "join_error"))),
                                                 "%s", problem) :
                                       0;
                if ((problem && is_brief) || clock_now(CLOCK_MONOTONIC) >= deadline)
                        return 1;
                if (problem && !streq(problem, strempty(told))) {
                        print_note("%s Still trying; Ctrl-C only stops the waiting.", problem);
                        string_replace(&told, problem);
                }
        }
}

/* Returns 1 if it goes on in the background. */
static int begin_join(const Cli *cli, Client *client, const char *token, Error *error) {
        bool is_node = client->service == &node_service;

        int r = client_call(client,
                            (Method) { is_node ? "StartJoin" : "Join", .interface = MEMBER_INTERFACE }, NULL,
                            error, "ss", token, strempty(cli_option(cli, "name")));
        return r < 0 ? r : is_node ? await_join(client, FIRST_ATTEMPT_TIMEOUT, true, error) : 0;
}

static int leave_joining(const Cli *cli) {
        _cleanup_json_ Json *result = json_new_object();

        json_set_bool(result, "joining", true);
        if (cli->json)
                print_json(result);
        print_note("Not joined yet. The node keeps trying, also after a reboot; `nfltrctl status` shows how "
                   "it goes.");
        return cli_option(cli, "no-wait") ? EXIT_SUCCESS : EXIT_TIMEOUT;
}

/* The daemon tries once before anything is configured or enabled, so a bad token leaves nothing set up. */
static int join(const Cli *cli, const Service *service, Error *error) {
        _cleanup_free_ char *undo = NULL;
        _cleanup_(config_file_done) ConfigFile config = {};
        _cleanup_(layout_done) Layout layout = {};
        _cleanup_json_ Json *properties = NULL;
        _cleanup_buffer_ Buffer token = {};
        _cleanup_client_ Client client = {};
        bool is_node = service == &node_service;
        Error ignored;
        int r;

        if ((r = packages_require(service->daemon, error)) < 0 ||
            (r = prompt_secret(*cli->operands, "token", TOKEN_QUESTION, &token, error)) < 0 ||
            (r = cli_layout(cli, NULL, &layout, error)) < 0 || (r = units_prepare(&layout, error)) < 0 ||
            (r = network_adopt(&layout, error)) < 0 ||
            (r = config_file_open(&config, &layout, service->daemon, error)) < 0 ||
            (is_node && (r = node_options_apply(cli, &config, error)) < 0))
                return r;

        undo = undo_start(&layout, service->daemon);
        if ((r = units_control_daemon(&layout, "start", service->daemon, error)) < 0)
                return r;

        client_open_at(&client, &layout, service);
        int goes_on = r = begin_join(cli, &client, buffer_string(&token), error);
        if (r < 0) {
                if (undo)
                        (void) units_control(&layout, undo, &ignored);
                return r;
        }

        units_linger(&layout);
        if ((r = daemon_bring_up(&layout, &config, error)) < 0)
                return r;
        if (goes_on && !cli_option(cli, "no-wait") &&
            (goes_on = await_join(&client, JOIN_PATIENCE, false, error)) < 0)
                return goes_on;
        if (goes_on)
                return leave_joining(cli);
        if (member_await(&client, &properties, error) < 0)
                return error_set(error, error->code, "Joined, but: %s", error->message);

        const char *name = strempty(json_get_string(properties, "name"));
        cli_print_field(cli, "name", name);
        print_note(is_node ? "Joined as the node %s." : "Joined as the hub %s.", name);
        if (is_node)
                print_harness_problems(properties);
        else if (json_string_is(properties, "role", "owner"))
                print_note("To add a machine that runs agents: nfltrctl invite NAME");
        return 0;
}

static int run_hub_join(const Cli *cli, Error *error) {
        return join(cli, &hub_service, error);
}

const Verb verb_hub_join = {
        "hub join",
        "TOKEN|-",
        "Run a hub here; the first one owns the fleet",
        run_hub_join,
        1,
        1,
        OPTIONS({ "name", "NAME", "Its name, unless the invitation gives one (default: HOSTNAME-hub)" }),
        .details = "- asks for the token, or reads standard input. That keeps it out of ps and sudo's log.\n"
                   "As root it enables a system unit, and otherwise a user unit.\n",
};

static int run_node_join(const Cli *cli, Error *error) {
        return join(cli, &node_service, error);
}

const Verb verb_node_join = {
        "node join",
        "TOKEN|-",
        "Run agents on this machine, for the fleet that invited it",
        run_node_join,
        1,
        1,
        OPTIONS({ "no-wait", NULL, "Return after the first attempt, and leave the rest to the node" }),
        .takes_node_options = true,
        .details = "- asks for the token, or reads standard input. That keeps it out of ps and sudo's log.\n"
                   "As root it enables system units, and otherwise user units. The options go into "
                   "node.conf.\n"
                   "While the owner or the relay is away, the node keeps trying, also after a reboot. This\n"
                   "command waits a minute for that, then exits with 4. Repeating it changes nothing.\n",
};

static int run_node_login(const Cli *cli, Error *error) {
        _cleanup_json_ Json *properties = NULL;
        _cleanup_buffer_ Buffer credential = {};
        _cleanup_client_ Client node = {};
        int r;

        /* A node that is not there should say so before anyone pastes a secret. */
        if ((r = client_open(&node, cli, &node_service, error)) < 0 ||
            (r = client_properties(&node, NULL, &properties, error)) < 0 ||
            (r = prompt_secret("-", "credential",
                               "An Anthropic API key, or the token from `claude setup-token`: ", &credential,
                               error)) < 0 ||
            (r = client_call(&node, (Method) { "Login" }, NULL, error, "s", buffer_string(&credential))) < 0)
                return r;

        cli_print_field(cli, "name", json_get_string(properties, "name"));
        print_note("Stored the credential for this node alone.");
        return 0;
}

const Verb verb_node_login = {
        "node login",
        "",
        "Give this machine's node a model credential",
        run_node_login,
        0,
        0,
        .details = "It asks for an API key or a subscription token, or reads one from standard input.\n",
};
