#include <fcntl.h>

#include "nfltrctl/tunnel-client.h"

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
