/* `devices`, and `pair` up to where nfltr-pair takes over. */

#include "nfltrctl/client.h"
#include "nfltrctl/self.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

static int rotate_identity(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client hub = {};
        uint32_t n;
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "RotateDeviceIdentity" }, &reply, error, "")) < 0)
                return r;
        if (sd_bus_message_read(reply, "u", &n) <= 0)
                return malformed_reply(error);

        json_set_unsigned(result, "unpaired", n);
        if (cli->json)
                print_json(result);
        print_note("The hub has a new key for devices, and none is paired. `nfltrctl pair` pairs one.");
        return 0;
}

static int run_pair(const Cli *cli, Error *error) {
        return cli_option(cli, "rotate-identity") ? rotate_identity(cli, error) :
                                                    hand_over(cli, "nfltr-pair", error);
}

const Verb verb_pair = {
        "pair",
        "",
        "Pair a phone or browser, to watch, answer and approve",
        run_pair,
        0,
        0,
        OPTIONS({ "origin", "URL",
                  "Where the device reaches the relay, if not at the hub's address for it" },
                { "rotate-identity", NULL, "Instead, make a new key for the hub and unpair every device" }),
        .details =
                "It shows a QR code and a link, which work once and for 10 minutes. The device and this\n"
                "terminal then show a code. Type y only if the two are the same. A passkey needs a relay\n"
                "with a host name, and a certificate that the device trusts.\n",
};

static int revoke_device(const Cli *cli, Client *hub, Error *error) {
        const char *id = cli_option(cli, "revoke");

        int r = client_call(hub, (Method) { "RevokeDevice" }, NULL, error, "s", id);
        if (r < 0)
                return r;

        cli_print_field(cli, "revoked", id);
        print_note("Revoked %s.", id);
        return 0;
}

static int run_devices(const Cli *cli, Error *error) {
        static const Column columns[] = { { "ID" },
                                          { "NAME", 12 },
                                          { "PASSKEY" },
                                          { "PAIRED", .dispensability = 1 },
                                          { "LAST SEEN", .is_optional = true },
                                          {} };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = NULL;
        _cleanup_client_ Client hub = {};

        int r = client_open(&hub, cli, &hub_service, error);
        if (r < 0)
                return r;
        if (cli_option(cli, "revoke"))
                return revoke_device(cli, &hub, error);
        if ((r = client_call_json(&hub, (Method) { "ListDevices" }, &result, error, "")) < 0)
                return r;

        Json *list = json_get(result, "devices");
        for (size_t i = 0; i < json_length(list); i++) {
                Json *d = json_at(list, i);

                table_add(&table, (const char *[]) { json_get_string(d, "id"), json_get_string(d, "name"),
                                                     json_get_bool(d, "passkey") ? "yes" : "no",
                                                     json_get_string(d, "paired"),
                                                     json_get_string(d, "last_seen") });
        }

        table_print(&table, cli, result, "No device is paired. `nfltrctl pair` pairs one.");
        return 0;
}

const Verb verb_devices = {
        "devices",
        "",
        "List the paired phones and browsers",
        run_devices,
        0,
        0,
        OPTIONS({ "revoke", "ID", "Unpair this one, at once and for good" }),
};
