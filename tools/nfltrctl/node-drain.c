/* Taking this machine's node out of service, and putting it back. */

#include "nfltrctl/client.h"
#include "nfltrctl/verbs.h"

#define POLL_INTERVAL (250 * USEC_PER_MSEC)
/* A hub that is there takes a result in moments, and one that is not may sleep for a night. */
#define DELIVERY_PATIENCE (30 * USEC_PER_SEC)
#define NAMED_AGENTS_MAX 5

/* The turns whose outcome no hub has yet. */
typedef struct Backlog {
        unsigned n_running, n_ended;
        Buffer running, ended;
} Backlog;

static void backlog_done(Backlog *b) {
        buffer_done(&b->running);
        buffer_done(&b->ended);
}

static void name_agent(Buffer *names, unsigned position, const char *agent_id) {
        if (position <= NAMED_AGENTS_MAX)
                buffer_printf(names, "%s%s", position > 0 ? ", " : "",
                              position < NAMED_AGENTS_MAX ? agent_id : "…");
}

static int backlog_read(Client *node, Backlog *b, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *agent_id;
        int is_running;

        int r = client_call(node, (Method) { "ListAgents" }, &reply, error, "");
        if (r < 0)
                return r;

        r = sd_bus_message_enter_container(reply, 'a', "(susb)");
        while (r > 0 && (r = sd_bus_message_read(reply, "(susb)", &agent_id, NULL, NULL, &is_running)) > 0)
                if (is_running)
                        name_agent(&b->running, b->n_running++, agent_id);
                else
                        name_agent(&b->ended, b->n_ended++, agent_id);
        return r < 0 ? malformed_reply(error) : 0;
}

static void backlog_print(Backlog *b) {
        if (b->n_running > 0)
                print_note("Waiting for %u running turn%s: %s", b->n_running, b->n_running == 1 ? "" : "s",
                           buffer_string(&b->running));
        else
                print_note("Waiting for %u result%s to reach a hub: %s", b->n_ended,
                           b->n_ended == 1 ? "" : "s", buffer_string(&b->ended));
}

static int check_still_draining(Client *node, Error *error) {
        _cleanup_json_ Json *properties = NULL;

        int r = client_properties(node, NULL, &properties, error);
        if (r >= 0 && !json_get_bool(properties, "draining"))
                return error_set(error, ERROR_STOPPED,
                                 "Someone has resumed the node, so it takes new turns again.");
        return r;
}

static int await_idle(Client *node, const Cli *cli, Error *error) {
        unsigned n_running = 0, n_awaited = 0;
        usec_t changed_at = 0;

        for (;; usleep(POLL_INTERVAL)) {
                _cleanup_(backlog_done) Backlog b = {};
                int r;

                if ((r = backlog_read(node, &b, error)) < 0 || (r = check_still_draining(node, error)) < 0)
                        return r;

                unsigned n = b.n_running ?: b.n_ended;
                usec_t now = clock_now(CLOCK_MONOTONIC);

                if (n == 0)
                        return 0;
                if (n != n_awaited || b.n_running != n_running) {
                        n_awaited = n;
                        n_running = b.n_running;
                        changed_at = now;
                        if (!cli->json)
                                backlog_print(&b);
                }
                if (b.n_running == 0 && now - changed_at >= DELIVERY_PATIENCE)
                        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                                         "Nothing runs here, but no hub has the result of %s: the hub is "
                                         "away, or a branch is still being pushed. The node keeps results "
                                         "on its disk until they are taken, so you may restart this "
                                         "machine but not wipe it. Run this again to wait longer.",
                                         buffer_string(&b.ended));
        }
}

static void mention_monitors(Client *node) {
        _cleanup_json_ Json *properties = NULL;
        Error ignored;

        if (client_properties(node, NULL, &properties, &ignored) >= 0 &&
            json_get_unsigned(properties, "monitors") > 0)
                print_note("Monitors that still run here, or hold lines for their hub: %u. `nfltrctl node "
                           "abort` ends them.",
                           (unsigned) json_get_unsigned(properties, "monitors"));
}

static int change_service(const Cli *cli, const char *method, bool drains, Error *error) {
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_client_ Client node = {};
        bool waits = drains && !cli_option(cli, "no-wait");
        int r;

        if ((r = client_open(&node, cli, &node_service, error)) < 0 ||
            (r = client_call(&node, (Method) { method }, NULL, error, "")) < 0 ||
            (waits && (r = await_idle(&node, cli, error)) < 0))
                return r;

        json_set_bool(result, "draining", drains);
        if (cli->json)
                print_json(result);
        else if (drains)
                printf("%sThe node takes no new turn until `nfltrctl node resume`.\n",
                       waits ? "No agent runs, and every result is at its hub. " : "");
        else
                puts("The node takes new turns.");
        if (streq(method, "Drain") && !cli->json)
                mention_monitors(&node);
        return EXIT_SUCCESS;
}

static int run_drain(const Cli *cli, Error *error) {
        return change_service(cli, "Drain", true, error);
}

static int run_abort(const Cli *cli, Error *error) {
        return change_service(cli, "Abort", true, error);
}

static int run_resume(const Cli *cli, Error *error) {
        return change_service(cli, "Resume", false, error);
}

static const Option options[] = { { "no-wait", NULL, "Return at once" }, {} };

const Verb verb_node_drain = {
        "node drain",
        "",
        "Let this node's turns finish, and take no new ones",
        run_drain,
        .options = options,
        .details = "It waits until nothing runs and every result has reached its hub. The node stays\n"
                   "drained, also if you interrupt this or restart it, until `nfltrctl node resume`.\n",
};

const Verb verb_node_abort = {
        "node abort",
        "",
        "Drain this node, and end its turns now",
        run_abort,
        .options = options,
        .details = "Each running turn fails as node_lost, with its partial answer and its edits.\n",
};

const Verb verb_node_resume = { "node resume", "", "Have a drained node take turns again", run_resume };
