#include "base/tunnel-text.h"
#include "nfltrctl/foreground.h"
#include "nfltrctl/verbs.h"

typedef struct Exposure {
        const Cli *cli;
        const char *service, *target, *allow;
        bool is_announced;
} Exposure;

static void announce_exposure(Exposure *e, const char *address) {
        _cleanup_json_ Json *result = json_new_object();

        if (EXCHANGE(e->is_announced, true))
                return;

        json_set_string(result, "address", address);
        json_set_string(result, "target", e->target);
        json_set_string(result, "allow", e->allow);
        if (e->cli->json)
                return print_json(result);

        puts(address);
        print_note("Exposed %s to %s. Reach it with `nfltrctl forward %s`.%s", e->target,
                   streq(e->allow, DEFAULT_ALLOW) ? "this fleet's hubs" : e->allow, address,
                   cli_option(e->cli, "persist") ? "" : " Ctrl-C ends it.");
}

static int request_exposure(Client *client, void *userdata, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Exposure *e = userdata;
        bool persists = cli_option(e->cli, "persist");
        const char *address;

        int r = client_call(client, tunnel_method(persists ? "StoreExposure" : "Expose"), &reply, error,
                            "sss", e->service, e->target, e->allow);
        if (r < 0)
                return r;
        if (sd_bus_message_read(reply, "s", &address) <= 0)
                return malformed_reply(error);

        announce_exposure(e, address);
        return persists ? 0 : reply_take_fd(reply, error);
}

static int join_allowed(const Cli *cli, char **ret, Error *error) {
        _cleanup_strv_ char **all = NULL;

        STRV_FOREACH(option, cli->options) {
                const char *value = startswith(*option, "allow=");
                _cleanup_strv_ char **entries = NULL;

                /* Each by itself, so that an empty one never means the default. */
                if (value && allow_parse(value, &entries, error) < 0)
                        return -EINVAL;
                STRV_FOREACH(entry, entries)
                        strv_add(&all, *entry);
        }

        *ret = all ? strv_join(all, ",") : xstrdup(DEFAULT_ALLOW);
        return 0;
}

static int run_expose(const Cli *cli, Error *error) {
        _cleanup_free_ char *target = with_absolute_path(*cli->operands), *allow = NULL;
        _cleanup_client_ Client client = {};

        if (!cli_option(cli, "name"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give the service a name, such as --name web.");
        if (join_allowed(cli, &allow, error) < 0 || foreground_open(&client, cli, &node_service, error) < 0)
                return -EINVAL;

        Exposure e = { cli, cli_option(cli, "name"), target, allow };
        return cli_option(cli, "persist") ? request_exposure(&client, &e, error) :
                                            foreground_hold(cli, &client, request_exposure, &e, error);
}

const Verb verb_expose = {
        "expose",
        "TARGET",
        "Let other machines of the fleet reach a service here",
        run_expose,
        1,
        1,
        OPTIONS({ "name", "SERVICE", "What they call it (required)" },
                { "allow", "WHO",
                  "A machine, a pattern, role:owner, role:node or role:hub (default); repeats" },
                PERSIST_OPTION, AS_OPTION),
        .details =
                "TARGET is PORT, HOST:PORT or unix:PATH.\n"
                "It prints MACHINE/SERVICE, and lasts until Ctrl-C. The node serves it, or else the hub.\n",
};
