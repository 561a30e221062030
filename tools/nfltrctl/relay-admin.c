/* The verbs of a relay's operator. */

#include "base/parse.h"
#include "nfltrctl/bring-up.h"
#include "nfltrctl/paths.h"
#include "nfltrctl/table.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

static int set_relay_files(const Cli *cli, ConfigFile *config, Error *error) {
        static const char *const files[][2] = { { "certificate", "Certificate" },
                                                { "private-key", "PrivateKey" } };

        if (!cli_option(cli, "certificate") != !cli_option(cli, "private-key"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give both --certificate and --private-key, or neither.");

        for (size_t i = 0; i < ELEMENTSOF(files) && cli_option(cli, "certificate"); i++) {
                _cleanup_free_ char *path = path_absolute(cli_option(cli, files[i][0]));

                if (access(path, R_OK) < 0 || strchr(path, '\n'))
                        return negative(error_set_full(error, ERROR_INVALID_ARGUMENT, errno,
                                                       "Cannot read %s: %m", path));
                config_file_set(config, files[i][1], path);
                config_file_set(config, "Pin", cli_option(cli, "pin") ?: "no");
        }
        return 0;
}

/* Gives what the socket unit is to listen on, or NULL to leave it. */
static int set_relay_address(const Cli *cli, ConfigFile *config, char **ret_listen, Error *error) {
        const char *typed = cli_option(cli, "address"), *listen = cli_option(cli, "listen");
        _cleanup_free_ char *configured = config_file_get(config, "Address"), *host = NULL,
                            *listen_host = NULL;
        uint16_t port = RELAY_PORT;
        uint64_t number;

        if (parse_address(typed ?: strempty(configured), &host, &port) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give --address HOST or HOST:PORT: how the other machines reach this one.");

        _cleanup_free_ char *address = format_address(host, port);
        config_file_set(config, "Address", address);

        if (!listen)
                *ret_listen = typed ? xasprintf("%u", port) : NULL;
        else if (parse_unsigned(listen, 1, UINT16_MAX, &number) >= 0)
                *ret_listen = xasprintf("%u", (unsigned) number);
        else if (parse_address(listen, &listen_host, &port) >= 0)
                *ret_listen = format_address(listen_host, port);
        else
                return error_set(error, ERROR_INVALID_ARGUMENT, "--listen takes PORT or IP:PORT.");
        return 0;
}

static int run_relay_init(const Cli *cli, Error *error) {
        _cleanup_(config_file_done) ConfigFile config = {};
        _cleanup_free_ char *listen = NULL, *token = NULL;
        _cleanup_(layout_done) Layout layout = {};
        _cleanup_client_ Client relay = {};
        int r;

        if ((r = cli_layout(cli, NULL, &layout, error)) < 0 ||
            (r = config_file_open(&config, &layout, "relay", error)) < 0 ||
            (r = set_relay_address(cli, &config, &listen, error)) < 0 ||
            (r = set_relay_files(cli, &config, error)) < 0 || (r = units_prepare(&layout, error)) < 0 ||
            (r = relay_bring_up(&layout, &config, listen, error)) < 0)
                return r;

        units_linger(&layout);
        client_open_at(&relay, &layout, &relay_service);
        r = client_call_string(&relay, (Method) { "CreateAccount" }, &token, error, "s",
                               cli_option(cli, "account") ?: "default");
        if (r < 0)
                return r;

        cli_print_value(cli, "token", token);
        print_note("On the machine that is to own the fleet, within a day, paste that into: nfltrctl hub "
                   "join -");
        return 0;
}

const Verb verb_relay_init = {
        "relay init",
        "",
        "Run a relay here, and print the owner's token",
        run_relay_init,
        0,
        0,
        OPTIONS({ "address", "HOST[:PORT]", "How other machines reach it (default port: 7443)" },
                { "listen", "[IP:]PORT", "Where it listens (default: that port, on every address)" },
                { "account", "NAME", "For a further fleet on this relay (default: default)" },
                { "certificate", "FILE", "Your own chain, in PEM (default: self-signed, and pinned)" },
                { "private-key", "FILE", "Its key. The relay's user must be able to read both" },
                { "pin", NULL, "Pin your certificate's key rather than rely on a CA" }),
};

static int run_relay_accounts(const Cli *cli, Error *error) {
        static const Column columns[] = { { "ACCOUNT" }, { "CONNECTED" }, { "OWNER" }, {} };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = json_new_object();
        Json *list = json_set(result, "accounts", json_new_array());
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client relay = {};
        uint32_t n_machines, n_sessions;
        const char *name, *owner;
        int r;

        if ((r = client_open(&relay, cli, &relay_service, error)) < 0 ||
            (r = client_call(&relay, (Method) { "ListAccounts" }, &reply, error, "")) < 0)
                return r;

        (void) sd_bus_message_enter_container(reply, 'a', "(ssuu)");
        while (sd_bus_message_read(reply, "(ssuu)", &name, &owner, &n_machines, &n_sessions) > 0) {
                _cleanup_free_ char *connected = xasprintf("%u/%u", n_sessions, n_machines);
                Json *entry = json_append(list, json_new_object());

                json_set_string(entry, "account", name);
                json_set_string(entry, "owner", owner);
                json_set_unsigned(entry, "machines", n_machines);
                json_set_unsigned(entry, "sessions", n_sessions);
                table_add(&table, (const char *[]) { name, connected, owner });
        }

        table_print(&table, cli, result,
                    "No owner has joined yet. `nfltrctl relay init --account NAME` gives a token for one.");
        return 0;
}

const Verb verb_relay_accounts = { "relay accounts",   "", "List the fleets on this relay",
                                   run_relay_accounts, 0,  0 };

static int run_relay_remove(const Cli *cli, Error *error) {
        _cleanup_client_ Client relay = {};
        int r;

        if ((r = client_open(&relay, cli, &relay_service, error)) < 0 ||
            (r = client_call(&relay, (Method) { "RemoveAccount" }, NULL, error, "s", *cli->operands)) < 0)
                return r;

        cli_print_field(cli, "account", *cli->operands);
        print_note("Removed. Its owner can take the fleet elsewhere with `nfltrctl hub move`.");
        return 0;
}

const Verb verb_relay_remove = { "relay remove",   "ACCOUNT", "Put a fleet off this relay",
                                 run_relay_remove, 1,         1 };
