#include "base/metrics.h"
#include "nfltrctl/client.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

#define METRICS_TIMEOUT (5 * USEC_PER_SEC)

/* A daemon that is down is a number too, so that a collector does not keep its old ones. */
static int collect(const Cli *cli, const Service *service, Buffer *out, Error *error) {
        _cleanup_(metrics_done) Metrics own = { service->daemon };
        _cleanup_client_ Client client = {};
        _cleanup_free_ char *text = NULL, *unit = xasprintf("nfltr-%s.service", service->daemon);
        int is_set_up;

        if ((is_set_up = client_open(&client, cli, service, error)) < 0 ||
            (is_set_up = client_is_set_up(&client, error)) < 0)
                return is_set_up;

        client.patience = 0;
        client.call_timeout = METRICS_TIMEOUT;

        /* A question would start a stopped daemon through its socket. */
        bool is_stopped = is_set_up && !client.remote && !units_is_active(&client.layout, unit);

        int r = is_stopped ? 0 : client_call_string(&client, (Method) { "Metrics" }, &text, error, "");
        if (r < 0 && !is_set_up)
                return 0;
        if (r < 0 && error->code != ERROR_DAEMON_UNREACHABLE)
                return r;

        metrics_add(&own, "up", text != NULL, "Whether the daemon answers.");
        buffer_printf(out, "%s%s", buffer_string(&own.text), strempty(text));
        return 0;
}

static int run_metrics(const Cli *cli, Error *error) {
        _cleanup_buffer_ Buffer text = {};
        int r;

        if (cli->json)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "metrics prints Prometheus's format. For JSON, use `nfltrctl --json status`.");
        if ((r = collect(cli, &hub_service, &text, error)) < 0 ||
            (r = collect(cli, &node_service, &text, error)) < 0 ||
            (r = collect(cli, &relay_service, &text, error)) < 0)
                return r;
        if (text.size == 0)
                return nothing_is_set_up(error);

        print_text(stdout, buffer_bytes(&text));
        return 0;
}

const Verb verb_metrics = {
        "metrics", "", "Print this machine's metrics for Prometheus", run_metrics, 0, 0
};
