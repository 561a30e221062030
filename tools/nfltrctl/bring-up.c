#include "nfltrctl/bring-up.h"
#include "nfltrctl/packages.h"
#include "nfltrctl/units.h"

#define AWAIT_TIMEOUT (30 * USEC_PER_SEC)

int daemon_bring_up(const Layout *layout, const ConfigFile *config, Error *error) {
        int has_changed = config_file_save(config, error);

        if (has_changed < 0 || units_control_daemon(layout, "enable", config->daemon, error) < 0)
                return -EIO;
        return units_control_daemon(layout, has_changed ? "restart" : "start", config->daemon, error);
}

int relay_bring_up(const Layout *layout, const ConfigFile *config, const char *listen, Error *error) {
        if (packages_require("relay", error) < 0)
                return -ENOENT;

        int has_moved = listen ? units_set_relay_listener(layout, listen, error) : 0;

        if (has_moved < 0 ||
            (has_moved && units_control(layout, "stop nfltr-relay.service nfltr-relay.socket", error) < 0))
                return -EIO;
        return daemon_bring_up(layout, config, error);
}

int member_await(Client *client, Json **ret, Error *error) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + AWAIT_TIMEOUT;

        for (;; usleep(5 * USEC_PER_MSEC)) {
                _cleanup_json_ Json *p = NULL;

                int r = client_properties(client, NULL, &p, error);
                if (r < 0)
                        return r;
                if (json_get(p, "sandbox_problem"))
                        return error_set(error, ERROR_UNSATISFIABLE, "%s",
                                         json_get_string(p, "sandbox_problem"));

                bool is_connected = json_get_bool(p, "connected");
                if (is_connected &&
                    (client->service != &node_service || json_get_unsigned(p, "max_agents") > 0)) {
                        *ret = TAKE_PTR(p);
                        return 0;
                }
                if (clock_now(CLOCK_MONOTONIC) >= deadline)
                        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                                         "The %s has no answer from its %s. %s", client->service->daemon,
                                         is_connected ? "launcher" : "relay",
                                         strempty(json_get_string(p, "problem")));
        }
}

void print_harness_problems(Json *node_properties) {
        json_object_object_foreach(json_get(node_properties, "harnesses"), name, problem)
                if (problem)
                        print_note("%s cannot run yet. %s", name, json_object_get_string(problem));
}
