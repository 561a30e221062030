/* What the verbs of tunnels share, and their list. */

#include <fcntl.h>
#include <inttypes.h>

#include "base/text.h"
#include "nfltrctl/table.h"
#include "nfltrctl/tunnels.h"
#include "nfltrctl/verbs.h"

#define LINK_INDENT strlen("Node's link: ")

static int choose_services(const Cli *cli, const Service *preferred, const Service *ret[static 2],
                           Error *error) {
        const char *name = cli_option(cli, "as");

        if (name && !strcaseeq(name, "hub") && !strcaseeq(name, "node"))
                return error_set(error, ERROR_INVALID_ARGUMENT, "--as takes hub or node.");

        ret[0] = !name ? preferred : strcaseeq(name, "hub") ? &hub_service : &node_service;
        ret[1] = name ? NULL : preferred == &hub_service ? &node_service : &hub_service;
        return 0;
}

/* Returns 0 if there is no such daemon. */
static int open_if_set_up(Client *client, const Cli *cli, const Service *service, Error *error) {
        client_done(client);
        if (!service)
                return 0;

        int r = client_open(client, cli, service, error);
        return r < 0 ? r : client_is_set_up(client, error);
}

int tunnels_open(Client *client, const Cli *cli, const Service *preferred, Error *error) {
        const Service *services[2];

        int r = choose_services(cli, preferred, services, error);
        for (size_t i = 0; i < ELEMENTSOF(services) && r == 0; i++)
                r = open_if_set_up(client, cli, services[i], error);
        if (r != 0)
                return r;

        /* Its first call will say what is missing. */
        client_done(client);
        return client_open(client, cli, services[0], error);
}

int tunnels_visit(const Cli *cli, int (*visit)(Client *client, const Cli *cli, Json *result, Error *error),
                  Json *result, Error *error) {
        _cleanup_client_ Client client = {};
        const Service *services[2];
        size_t n_daemons = 0;

        int r = choose_services(cli, &hub_service, services, error);
        for (size_t i = 0; i < ELEMENTSOF(services) && r >= 0; i++)
                if ((r = open_if_set_up(&client, cli, services[i], error)) > 0) {
                        n_daemons++;
                        r = visit(&client, cli, result, error);
                }
        return r < 0 || n_daemons > 0 ? r : nothing_is_set_up(error);
}

int reply_take_fd(sd_bus_message *reply, Error *error) {
        int fd;

        if (sd_bus_message_read(reply, "h", &fd) <= 0)
                return malformed_reply(error);

        fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        return fd < 0 ? error_set_errno(error, errno, "Cannot take a socket from the daemon: %m") : fd;
}

Note note_read(int fd, Error *error) {
        _cleanup_json_ Json *note = NULL;
        uint8_t text[8 * ERROR_SIZE_MAX];

        ssize_t n = TEMP_FAILURE_RETRY(read(fd, text, sizeof(text)));
        if (n <= 0 || json_parse(BYTES(text, n), &note, error) < 0) {
                (void) error_set(error, ERROR_DAEMON_UNREACHABLE,
                                 "The daemon has stopped, which cuts its tunnels.");
                return NOTE_DAEMON_GONE;
        }

        Json *failure = json_get(note, "error");
        if (!failure)
                return NOTE_ENDED;

        (void) error_set(error,
                         error_from_name(strempty(json_get_string(failure, "code"))) ?: ERROR_INTERNAL, "%s",
                         strempty(json_get_string(failure, "message")));
        return json_get_bool(note, "last") ? NOTE_FAILED : NOTE_PROBLEM;
}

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
