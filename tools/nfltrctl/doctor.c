#include "nfltrctl/client.h"
#include "nfltrctl/doctor-host.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/verbs.h"

#define ANSWER_TIMEOUT (10 * USEC_PER_SEC)
#define CHECK_TIMEOUT (40 * USEC_PER_SEC)
#define URLS_MAX 1
#define MESSAGE_COLUMN 23

/* Only Diagnose takes @urls. */
static void ask_for_findings(Json *findings, const char *check, Client *client, Method method, char **urls) {
        _cleanup_json_ Json *more = NULL;
        Error error;

        if (client_call_json(client, method, &more, &error, urls ? "as" : "", (int) strv_length(urls),
                             urls ? *urls : NULL) >= 0)
                for (size_t i = 0; i < json_length(more); i++)
                        json_append(findings, json_object_get(json_at(more, i)));
        else if (error.code == ERROR_PERMISSION_DENIED)
                findings_add(findings, check, HEALTH_WARNING, "Run `sudo nfltrctl doctor`.",
                             "It is not checked, since you may not ask this daemon.");
        else
                findings_add(findings, check, HEALTH_FAILED, NULL, "%s", error.message);
}

static void ask_daemon(Json *findings, Client *client, Json *properties, char **urls) {
        /* A node's is part of its diagnosis. */
        if (client->service != &node_service)
                ask_for_findings(findings, "config", client, (Method) { "CheckConfig" }, NULL);

        if (client->service == &relay_service) {
                check_relay_address(findings, json_get_string(properties, "address"));
                return ask_for_findings(findings, "certificate", client, (Method) { "CheckCertificate" },
                                        NULL);
        }

        ask_for_findings(findings, "relay", client, (Method) { "CheckRelay", NULL, MEMBER_INTERFACE }, NULL);
        if (client->service != &node_service)
                return;

        if (json_get_bool(properties, "draining"))
                findings_add(findings, "units", HEALTH_WARNING, "Run `nfltrctl node resume`.",
                             "The node is drained, and takes no new turn.");
        ask_for_findings(findings, "sandbox", client, (Method) { "Diagnose" }, urls);
}

/* Adds nothing if the machine does not have this role. */
static int examine(const Cli *cli, const Service *service, Json *findings, Error *error) {
        _cleanup_json_ Json *properties = NULL;
        _cleanup_client_ Client client = {};

        int r = client_open(&client, cli, service, error);
        if (r < 0 || (r = client_is_set_up(&client, error)) <= 0)
                return r;

        /* A question would start a stopped daemon through its socket. */
        bool may_ask = check_units(findings, &client.layout, service->daemon);
        check_lingering(findings, &client.layout);

        client.patience = 0;
        client.call_timeout = ANSWER_TIMEOUT;
        if (may_ask && client_properties(&client, NULL, &properties, error) < 0)
                findings_add(findings, "units", HEALTH_FAILED, NULL, "%s", error->message);

        client.call_timeout = CHECK_TIMEOUT;
        if (properties) {
                (void) sd_bus_set_allow_interactive_authorization(client.bus, false);
                ask_daemon(findings, &client, properties, cli->operands);
        }
        check_disk(findings, &client.layout, service->daemon, json_get_unsigned(properties, "keep_free"));
        return 0;
}

static void print_finding(Json *finding) {
        const char *status = strempty(json_get_string(finding, "status"));
        _cleanup_free_ char *label = xasprintf("  %-9.9s", status);

        print_styled(stdout,
                     streq(status, "ok")     ? STYLE_GOOD :
                     streq(status, "failed") ? STYLE_BAD :
                                               STYLE_WARNING,
                     label);
        printf("%-12s", strempty(json_get_string(finding, "check")));
        print_indented(MESSAGE_COLUMN, strempty(json_get_string(finding, "message")));
        print_field(MESSAGE_COLUMN, "Remedy", json_get_string(finding, "remedy"));
}

static int run_doctor(const Cli *cli, Error *error) {
        static const Service *const services[] = { &relay_service, &hub_service, &node_service };
        _cleanup_json_ Json *report = json_new_object();
        Json *all = json_set(report, "findings", json_new_array());
        size_t n_failed = 0;

        if (cli_require_local(cli, error) < 0)
                return -EINVAL;

        for (size_t i = 0; i < ELEMENTSOF(services); i++) {
                _cleanup_json_ Json *findings = json_new_array();
                _cleanup_free_ char *heading =
                        xasprintf("%snfltr-%s\n", json_length(all) > 0 ? "\n" : "", services[i]->daemon);

                int r = examine(cli, services[i], findings, error);
                if (r < 0)
                        return r;
                if (services[i] == &node_service && *cli->operands && json_length(findings) == 0)
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "No node is set up here. Check a URL on a node's machine.");
                if (!cli->json && json_length(findings) > 0)
                        print_styled(stdout, STYLE_HEADING, heading);

                for (size_t j = 0; j < json_length(findings); j++) {
                        Json *finding = json_append(all, json_object_get(json_at(findings, j)));

                        json_set_string(finding, "daemon", services[i]->daemon);
                        n_failed += json_string_is(finding, "status", "failed");
                        if (!cli->json)
                                print_finding(finding);
                }
                (void) fflush(stdout);
        }

        if (json_length(all) == 0)
                return nothing_is_set_up(error);

        json_set_bool(report, "ok", n_failed == 0);
        if (cli->json)
                print_json(report);
        else
                printf("\n%zu of %zu checks failed.\n", n_failed, json_length(all));
        return n_failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

const Verb verb_doctor = {
        "doctor",
        "[URL]",
        "Check this machine, and say how to mend what is wrong",
        run_doctor,
        0,
        URLS_MAX,
        .details =
                "It checks units, lingering, relay, certificate, clock, sandbox, harness, credential, git\n"
                "access and disk, and spends no model money. With a URL, the node tries that repository\n"
                "in place of those in node.conf. The exit status is 1 if a check failed.\n",
};
