/* The far end of -H HOST. See remote.h. */

#include <poll.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/socket.h"
#include "nfltrctl/client.h"
#include "nfltrctl/verbs.h"

#define SYSTEM_BUS_SOCKET "/run/dbus/system_bus_socket"

static bool pass_on(int from, int to) {
        uint8_t bytes[64 * KIB];
        ssize_t n = read(from, bytes, sizeof(bytes));

        return n > 0 && write_all(to, BYTES(bytes, n)) >= 0;
}

/* When either end hangs up so does this, and the hub releases what the caller has not acknowledged. */
static void pass_through(int daemon) {
        struct pollfd ends[] = { { STDIN_FILENO, POLLIN }, { daemon, POLLIN } };

        while (TEMP_FAILURE_RETRY(poll(ends, ELEMENTSOF(ends), -1)) > 0 &&
               (!ends[0].revents || pass_on(STDIN_FILENO, daemon)) &&
               (!ends[1].revents || pass_on(daemon, STDOUT_FILENO)))
                continue;
}

static int open_daemon(const Cli *cli, Client *client, bool *is_bus, Error *error) {
        static const Service *const services[] = { &hub_service, &node_service, &relay_service };
        size_t i = 0;

        while (i < ELEMENTSOF(services) && !streq(services[i]->daemon, *cli->operands))
                i++;
        if (i == ELEMENTSOF(services) || cli_option(cli, "host"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "bridge takes hub, node or relay, and no -H.");

        int r = client_open(client, cli, services[i], error);
        if (r < 0 || (r = client_open_socket(client, is_bus, error)) >= 0 || !*is_bus)
                return r;

        r = unix_connect(SYSTEM_BUS_SOCKET, SOCK_STREAM);
        return r < 0 ? error_set_errno(error, r, "Cannot connect to the system bus: %m") : r;
}

static int run_bridge(const Cli *cli, Error *error) {
        _cleanup_client_ Client client = {};
        bool is_bus = false;
        _cleanup_close_ int fd = open_daemon(cli, &client, &is_bus, error);
        _cleanup_json_ Json *greeting = fd < 0 ? json_new_error(error) : json_new_object();

        json_set_bool(greeting, "bus", is_bus);
        if (client.service) {
                json_set_bool(greeting, "set_up", client_is_set_up(&client, error) > 0);
                json_set_unsigned(greeting, "scope", client.layout.scope);
        }

        printf(GREETING_PREFIX "%s\n", json_format(greeting));
        if (flush_output(error) < 0)
                return -EIO;
        if (fd < 0)
                return EXIT_UNREACHABLE;

        pass_through(fd);
        return 0;
}

const Verb verb_bridge = {
        "bridge", "DAEMON", "What -H runs on the other machine", run_bridge, 1, 1,
};
