/* The verbs that say which machines belong to a fleet. */

#include "base/parse.h"
#include "nfltrctl/bring-up.h"
#include "nfltrctl/prompt.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

/* That is where `setup` and `up` put it. */
static void warn_of_loopback_relay(Client *hub) {
        _cleanup_json_ Json *properties = NULL;
        Error ignored;

        (void) client_properties(hub, NULL, &properties, &ignored);

        const char *relay = strempty(json_get_string(properties, "relay"));
        if (startswith(relay, "127."))
                print_note("Other machines cannot reach this fleet's relay, at %s. For them, run `nfltrctl "
                           "relay init --address HOST` on a "
                           "machine that they can reach and `nfltrctl hub move -` here, then invite again.",
                           relay);
}

static int run_invite(const Cli *cli, Error *error) {
        const char *role = cli_option(cli, "role") ?: "node", *name = strempty(*cli->operands);
        _cleanup_free_ char *token = NULL;
        _cleanup_client_ Client hub = {};
        usec_t ttl = USEC_PER_HOUR;
        uint64_t n_uses;
        int r;

        if (parse_unsigned(cli_option(cli, "uses") ?: "1", 1, UINT32_MAX, &n_uses) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--uses takes a number of machines, from 1 up.");
        if (isempty(name) && !cli_option(cli, "uses"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give the machine's NAME, or --uses N for machines that bring their own.");
        if ((r = cli_duration(cli, "ttl", &ttl, error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call_string(&hub, (Method) { "CreateInvitation" }, &token, error, "ssut", name, role,
                                    (uint32_t) n_uses, ttl)) < 0)
                return r;

        _cleanup_free_ char *within = format_duration(ttl),
                            *several = xasprintf("up to %u machines", (unsigned) n_uses);

        cli_print_value(cli, "token", token);
        print_note("On %s, within %s, paste that into: %s join -",
                   n_uses > 1    ? several :
                   isempty(name) ? "one machine" :
                                   name,
                   within, strcaseeq(role, "node") ? "sudo nfltrctl node" : "nfltrctl hub");
        warn_of_loopback_relay(&hub);
        return 0;
}

const Verb verb_invite = {
        "invite",
        "[NAME]",
        "Print a token that lets one machine join, or several",
        run_invite,
        0,
        1,
        OPTIONS({ "role", "node|hub", "What it joins as (default: node)" },
                { "uses", "N", "How many machines may join with it (default: 1)" },
                { "ttl", "TIME", "How long it lasts (default: 1h, at most 30d)" }),
        .details =
                "With several uses each machine joins under its host name, and NAME is an optional prefix.\n"
                "A join is complete only once this hub is connected, which must be within the --ttl.\n",
};

static int run_invitations(const Cli *cli, Error *error) {
        static const Column columns[] = { { "ID" }, { "NAME" }, { "ROLE" }, { "USED" }, { "EXPIRES" }, {} };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = json_new_object();
        Json *list = json_set(result, "invitations", json_new_array());
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client hub = {};
        const char *id, *name, *role;
        uint32_t n_uses, n_used;
        usec_t expires;
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "ListInvitations" }, &reply, error, "")) < 0)
                return r;

        (void) sd_bus_message_enter_container(reply, 'a', "(sssuut)");
        while (sd_bus_message_read(reply, "(sssuut)", &id, &name, &role, &n_uses, &n_used, &expires) > 0) {
                usec_t left = usec_until(expires, clock_now(CLOCK_REALTIME));
                _cleanup_free_ char *used = xasprintf("%u/%u", n_used, n_uses),
                                    *duration = format_duration(left), *when = xasprintf("in %s", duration);
                Json *entry = json_append(list, json_new_object());

                json_set_string(entry, "id", id);
                json_set_string(entry, "name", name);
                json_set_string(entry, "role", role);
                json_set_unsigned(entry, "uses", n_uses);
                json_set_unsigned(entry, "used", n_used);
                json_set_unsigned(entry, "seconds_left", left / USEC_PER_SEC);
                table_add(&table, (const char *[]) { id, name, role, used, when });
        }

        table_print(&table, cli, result, "No invitation is open. `nfltrctl invite` makes one.");
        return 0;
}

const Verb verb_invitations = { "invitations",   "", "List the invitations that have not expired",
                                run_invitations, 0,  0 };

static int run_withdraw(const Cli *cli, Error *error) {
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "WithdrawInvitation" }, NULL, error, "s", *cli->operands)) < 0)
                return r;

        cli_print_field(cli, "id", *cli->operands);
        print_note("Withdrawn. The machines that have joined with it stay.");
        return 0;
}

const Verb verb_withdraw = { "withdraw",   "ID", "End an invitation; whoever has joined stays",
                             run_withdraw, 1,    1 };

static int run_revoke(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client hub = {};
        int is_confirmed, r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "Revoke" }, &reply, error, "s", *cli->operands)) < 0)
                return r;
        if (sd_bus_message_read(reply, "b", &is_confirmed) <= 0)
                return malformed_reply(error);

        json_set_bool(result, "relay_confirmed", is_confirmed);
        if (cli->json)
                print_json(result);
        print_note("Revoked %s.%s", *cli->operands,
                   is_confirmed ? "" : " The relay will be told once the hub reaches it.");
        return 0;
}

const Verb verb_revoke = {
        "revoke",
        "MACHINE|SCRIPT",
        "Shut a machine or a script out of the fleet for good",
        run_revoke,
        1,
        1,
        .details = "A revoked node's turns fail; a revoked hub's agents are stopped. The name can be "
                   "invited again.\n",
};

static int run_forget(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_strv_ char **names = NULL;
        _cleanup_client_ Client hub = {};
        usec_t duration = 0;
        int is_revoked, r;

        if (isempty(*cli->operands) == !cli_option(cli, "gone-for"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give either a node's name or --gone-for TIME.");
        /* Days that pass for seconds would revoke machines that are only asleep. */
        if (parse_unsigned(strempty(cli_option(cli, "gone-for")), 1, UINT64_MAX, &(uint64_t) { 0 }) >= 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "--gone-for needs a unit, as in 12h or 7d.");
        if ((r = cli_duration(cli, "gone-for", &duration, error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "ForgetNodes" }, &reply, error, "st", strempty(*cli->operands),
                             duration)) < 0)
                return r;
        if (sd_bus_message_read_strv(reply, &names) < 0 || sd_bus_message_read(reply, "b", &is_revoked) <= 0)
                return malformed_reply(error);

        json_set(result, "forgotten", json_new_strings(names));
        json_set_bool(result, "revoked", is_revoked);
        if (cli->json)
                print_json(result);

        STRV_FOREACH(name, names)
                print_note(is_revoked ?
                                   "Forgot %s. To come back, it must join again." :
                                   "Forgot %s on this hub. It stays a member until the owner forgets it.",
                           *name);
        if (strv_length(names) == 0)
                print_note("No node has been gone for that long. `nfltrctl nodes` says since when.");
        return 0;
}

const Verb verb_forget = {
        "forget",
        "[MACHINE]",
        "Remove nodes that are gone",
        run_forget,
        0,
        1,
        OPTIONS({ "gone-for", "TIME", "All that have been unreachable for this long, such as 7d" }),
        .details =
                "Their unfinished turns fail. On the owner it also revokes them, which frees their names.\n",
};

static int run_hub_move(const Cli *cli, Error *error) {
        _cleanup_buffer_ Buffer owner_token = {};
        _cleanup_json_ Json *properties = NULL;
        _cleanup_free_ char *token = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = prompt_secret(*cli->operands, "token", TOKEN_QUESTION, &owner_token, error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call_string(&hub, (Method) { "Move" }, &token, error, "s",
                                    buffer_string(&owner_token))) < 0 ||
            (r = member_await(&hub, &properties, error)) < 0)
                return r;

        cli_print_value(cli, "token", token);
        print_note(
                "Moved to %s. The machines that were connected follow by themselves; see `nfltrctl nodes`.",
                strempty(json_get_string(properties, "relay")));
        print_note("On any other, within 30 days, paste that into `sudo nfltrctl node join -` or `nfltrctl "
                   "hub join -`.");
        return 0;
}

const Verb verb_hub_move = {
        "hub move",
        "TOKEN|-",
        "Take the whole fleet to another relay",
        run_hub_move,
        1,
        1,
        .details = "Run it on the owner, with the token that `relay init` prints on the new relay. Keys, "
                   "agents\n"
                   "and results stay; open invitations, scripts' keys and pairings end. The old relay\n"
                   "need not be there.\n",
};
