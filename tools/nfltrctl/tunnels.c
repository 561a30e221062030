#include <inttypes.h>

#include "base/text.h"
#include "nfltrctl/table.h"
#include "nfltrctl/tunnel-client.h"
#include "nfltrctl/tunnels.h"
#include "nfltrctl/verbs.h"

#define LINK_INDENT strlen("Node's link: ")

int tunnels_fetch(Client *client, Json **ret, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;

        int r = client_call(client, (Method) { "Get", NULL, "org.freedesktop.DBus.Properties" }, &reply,
                            error, "ss", TUNNELS_INTERFACE, "Tunnels");
        if (r < 0)
                return r;

        (void) sd_bus_message_enter_container(reply, 'v', "s");
        return reply_to_json(reply, ret, error);
}

static const char *text_of(Json *object, const char *key) {
        return strempty(json_get_string(object, key));
}

static void print_links(Json *listing, const char *label, size_t indent) {
        Json *peers = json_get(listing, "peers");

        for (size_t i = 0; i < json_length(peers); i++) {
                Json *peer = json_at(peers, i);
                const char *path = json_string_is(peer, "path", "direct") ? "direct" :
                                   json_get(peer, "path")                 ? "through the relay" :
                                                                            "not connected. ";
                _cleanup_free_ char *line =
                        xasprintf("%s %s, %s%s", text_of(peer, "direction"), text_of(peer, "machine"), path,
                                  text_of(peer, "problem"));

                print_field(indent, label, line);
        }
}

void tunnels_print_status(Json *listing, size_t indent) {
        Json *tunnels = json_get(listing, "tunnels");
        uint64_t n_sessions = 0;

        for (size_t i = 0; i < json_length(tunnels); i++)
                n_sessions += json_get_unsigned(json_at(tunnels, i), "sessions");

        _cleanup_free_ char *summary =
                xasprintf("%zu, with %" PRIu64 " session%s; see `nfltrctl tunnels`", json_length(tunnels),
                          n_sessions, n_sessions == 1 ? "" : "s");
        print_field(indent, "Tunnels", json_length(tunnels) > 0 ? summary : "");
        print_field(indent, "Direct port",
                    json_get_string(listing, "direct_problem") ?: text_of(listing, "direct_listen"));
        print_links(listing, "Link", indent);
}

static void add_rows(Table *table, Json *listing) {
        Json *tunnels = json_get(listing, "tunnels");

        for (size_t i = 0; i < json_length(tunnels); i++) {
                Json *t = json_at(tunnels, i);
                _cleanup_free_ char *address =
                                            xasprintf("%s/%s", text_of(t, "machine"), text_of(t, "service")),
                                    *sessions = xasprintf("%" PRIu64, json_get_unsigned(t, "sessions"));

                table_add(table, (const char *[]) { text_of(t, "kind"), address,
                                                    json_get_string(t, "target") ?: text_of(t, "listen"),
                                                    text_of(t, "allow"), sessions,
                                                    json_get_bool(t, "persistent") ? "yes" : "no",
                                                    text_of(t, "problem") });
        }
}

static void print_tunnels(Json *all) {
        static const Column columns[] = {
                { "KIND" },
                { "SERVICE" },
                { "HERE" },
                { "ALLOW", 10, .is_optional = true },
                { "SESSIONS", .dispensability = 1, .is_number = true },
                { "PERSISTS", .dispensability = 2 },
                { "PROBLEM", 20, .is_optional = true },
                {},
        };
        _cleanup_(table_done) Table table = table_new(columns);
        size_t n = 0;

        json_object_object_foreach(all, daemon, listing) {
                (void) daemon;
                n += json_length(json_get(listing, "tunnels"));
                add_rows(&table, listing);
        }

        if (n == 0)
                return print_note("No tunnels. `nfltrctl expose` and `nfltrctl forward` make them.");

        table_draw(&table, terminal_width(stdout), pen_stdout);
        print_links(json_get(all, "hub"), "Hub's link", LINK_INDENT);
        print_links(json_get(all, "node"), "Node's link", LINK_INDENT);
}

static int remove_tunnels(Client *client, const Cli *cli, Json *result, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_free_ char *name = text_trimmed(cli_option(cli, "remove"));
        uint32_t n = 0;

        int r = client_call(client, tunnel_method("RemoveTunnel"), &reply, error, "s", name);
        if (r >= 0 && sd_bus_message_read(reply, "u", &n) > 0)
                json_set_unsigned(result, "removed", json_get_unsigned(result, "removed") + n);
        return r;
}

static int collect(Client *client, const Cli *cli, Json *all, Error *error) {
        Json *listing;

        int r = tunnels_fetch(client, &listing, error);
        if (r >= 0)
                json_set(all, client->service->daemon, listing);
        return r;
}

static int run_tunnels(const Cli *cli, Error *error) {
        _cleanup_json_ Json *all = json_new_object();
        const char *name = cli_option(cli, "remove");

        int r = tunnels_visit(cli, name ? remove_tunnels : collect, all, error);
        if (r < 0)
                return r;

        uint64_t n_removed = json_get_unsigned(all, "removed");

        if (name && n_removed == 0)
                return error_set(error, ERROR_NOT_FOUND,
                                 "There is no tunnel %.140s. See `nfltrctl tunnels`.", name);

        if (cli->json)
                print_json(all);
        else if (name)
                print_note("Removed %" PRIu64 " tunnel%s.", n_removed, n_removed == 1 ? "" : "s");
        else
                print_tunnels(all);
        return 0;
}

const Verb verb_tunnels = {
        "tunnels",
        "",
        "List this machine's tunnels, or remove some",
        run_tunnels,
        0,
        0,
        OPTIONS({ "remove", "NAME", "A SERVICE, a MACHINE/SERVICE, or a forward's port or address" },
                AS_OPTION),
        .details = "Removing a tunnel resets its open connections.\n",
};
