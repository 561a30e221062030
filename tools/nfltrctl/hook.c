#include <inttypes.h>

#include "base/text.h"
#include "nfltrctl/constraint-options.h"
#include "nfltrctl/events.h"
#include "nfltrctl/hook-secret.h"
#include "nfltrctl/lists.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

static int add_filter(Json *arguments, const char *option, Error *error) {
        const char *type = startswith(option, "type="), *match = startswith(option, "match=");

        if (type)
                json_append(json_get(arguments, "types") ?: json_set(arguments, "types", json_new_array()),
                            json_new_text(text_trim(bytes_from_string(type))));
        if (!match)
                return 0;

        const char *equals = strchr(match, '=');
        if (!equals || equals == match)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--match takes PATH=VALUE, such as workflow_run.conclusion=failure.");

        _cleanup_free_ char *typed = xstrndup(match, equals - match), *path = text_trimmed(typed);
        Json *all = json_get(arguments, "match") ?: json_set(arguments, "match", json_new_object());

        if (json_get(all, path))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--match names %.100s twice, but a body must have every value. Make a hook "
                                 "for each.",
                                 path);
        json_set(all, path, json_new_text(text_trim(bytes_from_string(equals + 1))));
        return 0;
}

static int run_hook_add(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;
        int r;

        json_set_string(arguments, "auth", cli_option(cli, "github") ? "github" : NULL);
        STRV_FOREACH(option, cli->options)
                if ((r = add_filter(arguments, *option, error)) < 0)
                        return r;
        if ((r = trigger_arguments(cli, TOOL_CREATE_HOOK, arguments, error)) < 0 ||
            (r = call_source_tool(cli, TOOL_CREATE_HOOK, arguments, &result, error)) < 0 || cli->json)
                return r;

        const char *secret_file = json_get_string(result, "secret_file");

        print_text(stdout, json_get_bytes(result, "url"));
        putchar('\n');
        (void) fflush(stdout);
        if (cli_option(cli, "github"))
                print_note("Its secret is in %s. Give it to GitHub as the webhook's secret.", secret_file);
        else
                print_note("Its secret is in %s. `nfltrctl hook secret %s --curl` gives all that `curl -K` "
                           "needs to post.",
                           secret_file, json_get_string(result, "name"));
        return 0;
}

const Verb verb_hook_add = {
        "hook add",
        "NAME [PROMPT|-]",
        "Make a URL whose posts spawn agents, or are events",
        run_hook_add,
        1,
        2,
        OPTIONS({ "github", NULL, "Posts carry GitHub's signature, not a bearer secret" },
                { "type", "EVENT", "Take only this GitHub event; repeats" },
                { "match", "PATH=VALUE", "Take only JSON bodies with this value; repeats" },
                TRIGGER_OPTIONS),
        .details = "It prints the URL. Posts wait at the relay while the hub sleeps.\n\n"
                   "  nfltrctl hook add deploys\n"
                   "  nfltrctl hook add ci --github --match workflow_run.conclusion=failure \\\n"
                   "      --repo URL --mutates-workspace 'Find out why this run failed, and fix it.'\n",
};

static int run_hook_revoke(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;

        return call_source_tool(cli, TOOL_REVOKE_HOOK, arguments, &result, error);
}

const Verb verb_hook_revoke = { "hook revoke",         "NAME", "End a hook and its secret",
                                run_hook_revoke,       1,      1,
                                OPTIONS(HUB_ID_OPTION) };

static int run_hook_secret(const Cli *cli, Error *error) {
        _cleanup_free_ char *hub_id = NULL, *secret = NULL,
                            *name = text_line(bytes_from_string(*cli->operands), NAME_SIZE);
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_client_ Client hub = {};
        bool is_for_curl = cli_option(cli, "curl");
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = hub_choose_id(&hub, cli, NULL, &hub_id, error)) < 0 ||
            (r = hook_secret_read(&hub, hub_id, name, is_for_curl, &secret, error)) < 0)
                return r;

        json_set_string(result, is_for_curl ? "curl_config" : "secret", secret);
        if (cli->json)
                print_json(result);
        else
                printf(is_for_curl ? "%s" : "%s\n", secret);
        return 0;
}

const Verb verb_hook_secret = {
        "hook secret",
        "NAME",
        "Print a hook's secret",
        run_hook_secret,
        1,
        1,
        OPTIONS({ "curl", NULL, "With the URL and the relay's pin, as a file for `curl -K`" },
                HUB_ID_OPTION),
        .details = "  nfltrctl hook secret deploys --curl | curl -fsS -K - -d 'v2 is live'\n",
};

static char *format_count(uint64_t n) {
        return xasprintf("%" PRIu64, n);
}

static void add_row(Table *table, Json *hook) {
        Json *relay = json_get(hook, "relay");
        _cleanup_free_ char *runs = format_count(json_get_unsigned(hook, "runs"));
        _cleanup_free_ char *unmatched = format_count(json_get_unsigned(hook, "unmatched"));
        _cleanup_free_ char *denied = format_count(json_get_unsigned(relay, "failed_authentications"));
        _cleanup_free_ char *dropped = format_count(json_get_unsigned(relay, "dropped_rate_limited") +
                                                    json_get_unsigned(relay, "dropped_mailbox_full") +
                                                    json_get_unsigned(relay, "rejected_too_large"));

        table_add(table,
                  (const char *[]) { json_get_string(hook, "name"), runs, unmatched, relay ? dropped : "?",
                                     relay ? denied : "?", json_get_string(hook, "url"),
                                     json_get_string(hook, "summary") });
}

static int run_hook_list(const Cli *cli, Error *error) {
        static const Column columns[] = {
                { "NAME" },
                { "RUNS", .is_number = true },
                { "UNMATCHED", .dispensability = 2, .is_number = true },
                { "DROPPED", .is_number = true },
                { "DENIED", .dispensability = 1, .is_number = true },
                { "URL" },
                { "WHAT", .width_min = 12, .dispensability = 3, .is_optional = true },
                {},
        };

        return print_list(cli, TOOL_LIST_HOOKS, "hooks", columns, add_row,
                          "No hooks in this hub id. `nfltrctl hook add` makes one.", error);
}

const Verb verb_hook_list = { "hook list", "", "List the hooks of one hub id", run_hook_list,
                              0,           0,  OPTIONS(HUB_ID_OPTION) };
