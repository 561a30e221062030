#include <netinet/in.h>

#include "base/parse.h"
#include "nfltrctl/bring-up.h"
#include "nfltrctl/local-fleet.h"

#define REPORT_TIMEOUT (30 * USEC_PER_SEC)

int listen_on_loopback(uint16_t *port) {
        struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };
        _cleanup_close_ int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int) { 1 }, sizeof(int)) < 0 ||
            bind(fd, &address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
            getsockname(fd, &address, &(socklen_t) { sizeof(address) }) < 0)
                return errno_result(-1);

        *port = ntohs(address.sin_port);
        return TAKE_FD(fd);
}

static int join_with(Client *member, const char *token, Error *error) {
        return client_call(member, (Method) { "Join", .interface = MEMBER_INTERFACE }, NULL, error, "ss",
                           token, "");
}

static int join_hub(Client *hub, Error *error) {
        _cleanup_json_ Json *before = NULL, *after = NULL;
        _cleanup_client_ Client relay = {};
        _cleanup_free_ char *token = NULL;
        int r;

        client_open_at(&relay, &hub->layout, &relay_service);
        if ((r = client_properties(hub, NULL, &before, error)) < 0 ||
            (!json_get(before, "name") && ((r = client_call_string(&relay, (Method) { "CreateAccount" },
                                                                   &token, error, "s", "local")) < 0 ||
                                           (r = join_with(hub, token, error)) < 0)))
                return r;
        return member_await(hub, &after, error);
}

static int join_node(Client *node, Client *hub, Error *error) {
        _cleanup_json_ Json *properties = NULL;
        _cleanup_free_ char *token = NULL;
        char host[NAME_SIZE];

        int r = client_properties(node, NULL, &properties, error);
        if (r < 0)
                return r;

        const char *name = json_get_string(properties, "name"),
                   *wanted = json_get_string(properties, "configured_name");
        if (name && wanted && !streq(name, wanted))
                print_note("This node keeps the name %s, under which it joined.", name);
        if (name)
                return 0;

        name_from_hostname("", host);
        r = client_call_string(hub, (Method) { "Invite" }, &token, error, "ss", wanted ?: host, "node");
        return r < 0 ? r : join_with(node, token, error);
}

static int await_report(Client *hub, const char *name, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object();

        for (usec_t deadline = clock_now(CLOCK_MONOTONIC) + REPORT_TIMEOUT;
             clock_now(CLOCK_MONOTONIC) < deadline; usleep(5 * USEC_PER_MSEC)) {
                _cleanup_json_ Json *result = NULL;

                int r = hub_call_tool(hub, CLI_HUB_ID, TOOL_LIST_NODES, arguments, &result, error);
                if (r < 0)
                        return r;

                Json *nodes = json_get(result, "nodes");
                for (size_t i = 0; i < json_length(nodes); i++)
                        if (json_string_is(json_at(nodes, i), "machine", name) &&
                            json_string_is(json_at(nodes, i), "state", "connected") &&
                            json_get_unsigned(json_at(nodes, i), "max_agents") > 0)
                                return 0;
                json_set(arguments, "after", json_object_get(json_get(result, "next_after")));
        }
        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                         "The hub does not see the node %s. Has that joined another fleet?", name);
}

int form_fleet(const Cli *cli, const Layout *layout, Error *error) {
        _cleanup_client_ Client hub = {}, node = {};
        _cleanup_json_ Json *properties = NULL;
        int r;

        client_open_at(&hub, layout, &hub_service);
        client_open_at(&node, layout, &node_service);
        if ((r = join_hub(&hub, error)) < 0 || (r = join_node(&node, &hub, error)) < 0 ||
            (r = member_await(&node, &properties, error)) < 0)
                return r;

        const char *name = strempty(json_get_string(properties, "name"));
        if ((r = await_report(&hub, name, error)) < 0)
                return r;

        print_harness_problems(properties);
        if (cli->json)
                print_json(properties);
        else
                printf("ready: the node %s runs %u agents at a time, through the relay at %s\n", name,
                       (unsigned) json_get_unsigned(properties, "max_agents"),
                       strempty(json_get_string(properties, "relay")));
        return flush_output(error);
}
