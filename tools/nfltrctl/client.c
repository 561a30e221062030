#include <ctype.h>
#include <stdarg.h>
#include <sys/socket.h>

#include "base/socket.h"
#include "nfltrctl/client.h"
#include "nfltrctl/packages.h"

#define FIRST_PATIENCE (3 * USEC_PER_SEC)
#define DEFAULT_PATIENCE (2 * USEC_PER_MINUTE)
#define DEFAULT_CALL_TIMEOUT USEC_PER_MINUTE
#define RETRY_DELAY_MAX (500 * USEC_PER_MSEC)

const Service hub_service = { "hub", HUB_BUS_NAME, HUB_PATH, HUB_MANAGER_INTERFACE };
const Service node_service = { "node", NODE_BUS_NAME, NODE_PATH, NODE_INTERFACE };
const Service relay_service = { "relay", RELAY_BUS_NAME, RELAY_PATH, RELAY_INTERFACE };

static void client_init(Client *client, const Service *service) {
        *client = (Client) { service, .patience = DEFAULT_PATIENCE, .call_timeout = DEFAULT_CALL_TIMEOUT };
}

void client_open_at(Client *client, const Layout *layout, const Service *service) {
        client_init(client, service);
        client->layout = (Layout) { layout->scope, xstrdup(layout->config), xstrdup(layout->state),
                                    xstrdup(layout->runtime) };
}

int client_open(Client *client, const Cli *cli, const Service *service, Error *error) {
        _cleanup_(layout_done) Layout layout = {};

        if (cli_option(cli, "host")) {
                client_init(client, service);
                return remote_new(cli, service->daemon, &client->remote, error);
        }

        int r = cli_layout(cli, service->daemon, &layout, error);
        if (r >= 0)
                client_open_at(client, &layout, service);
        return r;
}

void client_done(Client *client) {
        client->bus = sd_bus_flush_close_unref(client->bus);
        client->remote = remote_free(client->remote);
        layout_done(&client->layout);
}

static bool has_config(const Client *c) {
        _cleanup_free_ char *config = layout_config_path(&c->layout, c->service->daemon);

        return access(config, F_OK) >= 0;
}

int nothing_is_set_up(Error *error) {
        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                         "Nothing is set up here. Run `nfltrctl setup`, join a fleet, or set NFLTR_DIR.");
}

static int unreachable(const Client *c, const char *what, Error *error) {
        const char *daemon = c->service->daemon, *user = c->layout.scope == SCOPE_USER ? "--user " : "";

        if (c->remote)
                return error_set(error, ERROR_DAEMON_UNREACHABLE, "The %s on %s %s.", daemon,
                                 c->remote->host, what);
        if (c->layout.scope == SCOPE_DIRECTORY)
                return error_set(error, ERROR_DAEMON_UNREACHABLE,
                                 "The %s in %s %s. Is `nfltrctl up` running?", daemon, c->layout.runtime,
                                 what);
        if (packages_require(daemon, error) < 0)
                return -ENOENT;
        if (!has_config(c))
                return error_set(
                        error, ERROR_DAEMON_UNREACHABLE,
                        "No %s is set up here. Run `nfltrctl setup`, join a fleet, or set NFLTR_DIR.",
                        daemon);
        return error_set(error, ERROR_DAEMON_UNREACHABLE, "The %s %s. See `systemctl %sstatus nfltr-%s`.",
                         daemon, what, user, daemon);
}

int client_open_socket(const Client *c, bool *ret_wants_bus, Error *error) {
        _cleanup_free_ char *path = layout_socket_path(&c->layout, c->service->daemon);
        int fd = unix_connect(path, SOCK_STREAM);

        *ret_wants_bus = fd == -EACCES && c->layout.scope == SCOPE_SYSTEM;
        if (fd == -EACCES)
                return error_set(error, ERROR_PERMISSION_DENIED, "The %s in %s belongs to another user.",
                                 c->service->daemon, c->layout.runtime);
        return fd < 0 ? unreachable(c, "is not running", error) : fd;
}

static int start_bus(Client *c, int socket, bool is_bus) {
        _cleanup_close_ int fd = socket;
        int r;

        if ((r = sd_bus_new(&c->bus)) < 0 || (r = sd_bus_set_bus_client(c->bus, is_bus)) < 0 ||
            (r = sd_bus_negotiate_fds(c->bus, !c->remote)) < 0 || (r = sd_bus_set_fd(c->bus, fd, fd)) < 0)
                return r;
        TAKE_FD(fd);
        return sd_bus_start(c->bus);
}

static int connect_to_daemon(Client *c, Error *error) {
        bool is_bus = false;
        int r = c->remote ? remote_connect(c->remote, error) : client_open_socket(c, &is_bus, error);

        if (c->remote)
                c->layout.scope = MIN(json_get_unsigned(c->remote->greeting, "scope"), SCOPE_DIRECTORY);

        if (r >= 0)
                r = start_bus(c, r, c->remote && json_get_bool(c->remote->greeting, "bus"));
        else if (!is_bus)
                return r;
        else if ((r = sd_bus_open_system(&c->bus)) >= 0)
                r = sd_bus_set_allow_interactive_authorization(c->bus, isatty(STDIN_FILENO));
        return r < 0 ? unreachable(c, "is not running", error) : 0;
}

int client_is_set_up(Client *c, Error *error) {
        if (!c->remote)
                return has_config(c);

        int r = c->bus ? 0 : connect_to_daemon(c, error);
        return json_get(c->remote->greeting, "scope") ? json_get_bool(c->remote->greeting, "set_up") :
                                                        MIN(r, 0);
}

typedef int (*Append)(sd_bus_message *call, void *userdata);

static bool finish_handshake(sd_bus *bus, usec_t timeout) {
        while (sd_bus_is_ready(bus) <= 0) {
                int r = sd_bus_process(bus, NULL);

                if (r < 0 || (r == 0 && sd_bus_wait(bus, timeout) <= 0))
                        return false;
        }
        return true;
}

static int call_once(Client *c, Method method, Append append, void *userdata, sd_bus_message **ret,
                     Error *error) {
        _cleanup_bus_error_ sd_bus_error bus_error = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL;

        int r = sd_bus_message_new_method_call(c->bus, &call, c->service->bus_name,
                                               method.path ?: c->service->path,
                                               method.interface ?: c->service->interface, method.name);
        if (r < 0)
                return unreachable(c, "hung up", error);
        if (append(call, userdata) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "An argument is not UTF-8 text.");

        /* One that gets through the handshake is running, so it is worth waiting for if it goes away. */
        if (sd_bus_is_ready(c->bus) <= 0 && sd_bus_is_bus_client(c->bus) <= 0)
                c->has_answered |= finish_handshake(c->bus, c->call_timeout);

        if (sd_bus_call(c->bus, call, c->call_timeout, &bus_error, ret) >= 0)
                return 0;

        r = error_from_bus(error, &bus_error);
        if (sd_bus_error_has_name(&bus_error, SD_BUS_ERROR_UNKNOWN_OBJECT) && method.path) {
                _cleanup_free_ char *id = bus_object_id(method.path, HUB_AGENTS_PATH);

                return error_set(error, ERROR_NOT_FOUND, "There is no agent %s. See `nfltrctl list`.", id);
        }
        return error->code == ERROR_DAEMON_UNREACHABLE ? unreachable(c, "does not answer", error) : r;
}

static int call_patiently(Client *c, Method method, Append append, void *userdata, sd_bus_message **ret,
                          Error *error) {
        usec_t give_up_at = 0;

        for (usec_t delay = USEC_PER_MSEC;; delay = MIN(2 * delay, RETRY_DELAY_MAX)) {
                int r = c->bus ? 0 : connect_to_daemon(c, error);
                bool is_listening = r >= 0;

                if (is_listening)
                        r = call_once(c, method, append, userdata, ret, error);
                else if (error->code != ERROR_DAEMON_UNREACHABLE)
                        return r;
                if (r >= 0 || error->code != ERROR_DAEMON_UNREACHABLE) {
                        c->has_answered = true;
                        return r;
                }

                c->bus = sd_bus_close_unref(c->bus);
                if (give_up_at == 0)
                        give_up_at = clock_now(CLOCK_MONOTONIC) +
                                     (c->has_answered ? c->patience : MIN(FIRST_PATIENCE, c->patience));
                if ((!is_listening && !c->has_answered) || clock_now(CLOCK_MONOTONIC) >= give_up_at)
                        return r;
                usleep(delay);
        }
}

typedef struct Values {
        const char *types;
        va_list list;
} Values;

static int append_values(sd_bus_message *call, void *userdata) {
        Values *values = userdata;
        va_list copy;

        va_copy(copy, values->list);
        int r = sd_bus_message_appendv(call, values->types, copy);
        va_end(copy);
        return r;
}

int client_call(Client *c, Method method, sd_bus_message **ret, Error *error, const char *types, ...) {
        Values values = { types };

        va_start(values.list, types);
        int r = call_patiently(c, method, append_values, &values, ret, error);
        va_end(values.list);
        return r;
}

int malformed_reply(Error *error) {
        return error_set(error, ERROR_INTERNAL,
                         "The daemon's reply is malformed. Is it the same version as nfltrctl?");
}

int client_call_string(Client *c, Method method, char **ret, Error *error, const char *types, ...) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Values values = { types };
        const char *result;

        va_start(values.list, types);
        int r = call_patiently(c, method, append_values, &values, &reply, error);
        va_end(values.list);
        if (r < 0)
                return r;
        if (sd_bus_message_read(reply, "s", &result) <= 0)
                return malformed_reply(error);

        *ret = xstrdup(result);
        return 0;
}

static char *snake_case(const char *name) {
        Buffer out = {};

        for (const char *p = name; *p; p++)
                buffer_printf(&out, p > name && isupper(*p) && islower(p[-1]) ? "_%c" : "%c", tolower(*p));
        return buffer_take_string(&out);
}

/* Reads a variant of one of the types that people look at, and skips any other. */
static int read_property(sd_bus_message *m, Json *object, const char *key) {
        const char *text, *value;
        uint32_t number;
        uint64_t size;
        int flag;

        if (sd_bus_message_read(m, "v", "s", &text) > 0)
                json_set_string(object, key, text);
        else if (sd_bus_message_read(m, "v", "u", &number) > 0)
                json_set_unsigned(object, key, number);
        else if (sd_bus_message_read(m, "v", "t", &size) > 0)
                json_set_unsigned(object, key, size);
        else if (sd_bus_message_read(m, "v", "b", &flag) > 0)
                json_set_bool(object, key, flag);
        else if (sd_bus_message_enter_container(m, 'v', "a{ss}") > 0) {
                Json *map = json_set(object, key, json_new_object());

                (void) sd_bus_message_enter_container(m, 'a', "{ss}");
                while (sd_bus_message_read(m, "{ss}", &text, &value) > 0)
                        json_set_string(map, text, value);
                (void) sd_bus_message_exit_container(m);
                return sd_bus_message_exit_container(m);
        } else
                return sd_bus_message_skip(m, "v");
        return 0;
}

int client_properties(Client *c, const char *path, Json **ret, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_json_ Json *properties = json_new_object();
        const char *name;

        int r = client_call(c, (Method) { "GetAll", path, "org.freedesktop.DBus.Properties" }, &reply, error,
                            "s", "");
        if (r < 0)
                return r;

        (void) sd_bus_message_enter_container(reply, 'a', "{sv}");
        while (sd_bus_message_enter_container(reply, 'e', "sv") > 0 &&
               sd_bus_message_read(reply, "s", &name) > 0) {
                _cleanup_free_ char *key = snake_case(name);

                if (read_property(reply, properties, key) < 0 || sd_bus_message_exit_container(reply) < 0)
                        return malformed_reply(error);
        }

        *ret = TAKE_PTR(properties);
        return 0;
}

int reply_to_json(sd_bus_message *reply, Json **ret, Error *error) {
        const char *text;

        if (sd_bus_message_read(reply, "s", &text) <= 0 ||
            json_parse(bytes_from_string(text), ret, error) < 0)
                return malformed_reply(error);
        return 0;
}

int client_call_json(Client *c, Method method, Json **ret, Error *error, const char *types, ...) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Values values = { types };

        va_start(values.list, types);
        int r = call_patiently(c, method, append_values, &values, &reply, error);
        va_end(values.list);
        return r < 0 ? r : reply_to_json(reply, ret, error);
}

int hub_call_tool(Client *c, const char *hub_id, ToolId tool, Json *arguments, Json **ret, Error *error) {
        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, hub_id),
                            *text = json_format_for_bus(arguments);

        return client_call_json(c, (Method) { hub_tools[tool].method, path, HUB_INTERFACE }, ret, error, "s",
                                text);
}

static int append_seqs(sd_bus_message *call, void *userdata) {
        int r = sd_bus_message_open_container(call, 'a', "t");

        for (size_t i = 0; i < json_length(userdata) && r >= 0; i++)
                r = sd_bus_message_append(call, "t", json_object_get_uint64(json_at(userdata, i)));
        return r < 0 ? r : sd_bus_message_close_container(call);
}

void add_seqs(Json *seqs, Json *list) {
        for (size_t i = 0; i < json_length(list); i++)
                json_append(seqs, json_object_get(json_get(json_at(list, i), "seq")));
}

int hub_settle(Client *c, const char *hub_id, const char *method, Json *seqs, Error *error) {
        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, hub_id);

        if (json_length(seqs) == 0)
                return 0;
        return call_patiently(c, (Method) { method, path, HUB_INTERFACE }, append_seqs, seqs, NULL, error);
}

int agent_id_from_typed(const char *typed, char ret[static NAME_SIZE], Error *error) {
        if (name_normalize(typed, ret) < 0 || !agent_id_is_valid(ret))
                return error_set(error, ERROR_NOT_FOUND, "%.40s is not an agent's id. See `nfltrctl list`.",
                                 typed);
        return 0;
}

int agent_path(const char *typed, char **ret, Error *error) {
        char id[NAME_SIZE];

        int r = agent_id_from_typed(typed, id, error);
        if (r >= 0)
                *ret = bus_object_path(HUB_AGENTS_PATH, id);
        return r;
}

int hub_choose_id(Client *c, const Cli *cli, const char *agent, char **ret, Error *error) {
        _cleanup_json_ Json *properties = NULL;
        _cleanup_free_ char *path = NULL;
        const char *id = cli_option(cli, "hub-id");

        if (id && !name_is_valid(id))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A hub id is " NAME_RULE ".");
        if (!id && agent &&
            (agent_path(agent, &path, error) < 0 || client_properties(c, path, &properties, error) < 0))
                return -ENOENT;

        *ret = xstrdup(id ?: json_get_string(properties, "hub_id") ?: CLI_HUB_ID);
        return 0;
}

int agent_find(Client *hub, const char *typed, char ret[static NAME_SIZE], Error *error) {
        _cleanup_free_ char *id = NULL;

        if (name_normalize(typed, ret) < 0 || strlen(ret) >= AGENT_ID_SIZE - 1)
                return agent_id_from_typed(typed, ret, error);

        int r = client_call_string(hub, (Method) { "FindAgent" }, &id, error, "s", ret);
        return r < 0 ? r : agent_id_from_typed(id, ret, error);
}

int agent_show(Client *hub, const char *agent, Json **ret, Error *error) {
        _cleanup_free_ char *path = NULL;
        char id[NAME_SIZE];

        if (agent_find(hub, agent, id, error) < 0 || agent_path(id, &path, error) < 0)
                return -EIO;
        return client_call_json(hub, (Method) { "Show", path, AGENT_INTERFACE }, ret, error, "");
}
