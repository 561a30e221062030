#include <inttypes.h>

#include "base/parse.h"
#include "nfltrctl/constraint-options.h"
#include "nfltrctl/events.h"
#include "nfltrctl/lists.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

/* The hub's times are in UTC. */
static char *local_time(const char *text) {
        struct tm tm = {};
        char shown[64];

        if (!text || !strptime(text, "%FT%TZ", &tm))
                return xstrdup("-");

        (void) strftime(shown, sizeof(shown), "%a %F %T %Z", localtime_r(&(time_t) { timegm(&tm) }, &tm));
        return xstrdup(shown);
}

static int set_duration(const Cli *cli, const char *option, Json *arguments, const char *key, Error *error) {
        usec_t duration = 0;

        int r = cli_duration(cli, option, &duration, error);
        if (r >= 0 && cli_option(cli, option))
                json_set_unsigned(arguments, key, duration / USEC_PER_MSEC);
        return r;
}

static int run_schedule_add(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;
        int r;

        if (!!cli_option(cli, "in") + !!cli_option(cli, "every") + !!cli_option(cli, "calendar") != 1)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Say when, with exactly one of --in, --every and --calendar.");

        json_set_string(arguments, "calendar", cli_option(cli, "calendar"));
        json_set_string(arguments, "text", cli_option(cli, "text"));
        if ((r = set_duration(cli, "in", arguments, "in_ms", error)) < 0 ||
            (r = set_duration(cli, "every", arguments, "every_ms", error)) < 0 ||
            (r = trigger_arguments(cli, TOOL_CREATE_SCHEDULE, arguments, error)) < 0 ||
            (r = call_source_tool(cli, TOOL_CREATE_SCHEDULE, arguments, &result, error)) < 0)
                return r;

        _cleanup_free_ char *next = local_time(json_get_string(result, "next"));
        if (!cli->json)
                print_note("Its first run is at %s. `nfltrctl wait` prints what comes of it.", next);
        return 0;
}

const Verb verb_schedule_add = {
        "schedule add",
        "NAME [PROMPT|-]",
        "Spawn an agent, or post an event, at a time",
        run_schedule_add,
        1,
        2,
        OPTIONS({ "in", "DURATION", "Once, after this long" }, { "every", "DURATION", "At this interval" },
                { "calendar", "WHEN", "As OnCalendar= of a systemd timer" },
                { "text", "TEXT", "Without a prompt: what the event is to say" }, TRIGGER_OPTIONS),
        .details = "Runs that were missed while the hub slept become one.\n\n"
                   "  nfltrctl schedule add lint --calendar '02:30 Europe/Berlin' --repo URL 'Fix lint.'\n"
                   "  nfltrctl schedule add tea --in 4min --text 'The tea is ready.'\n",
};

static int run_schedule_delete(const Cli *cli, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object(), *result = NULL;

        return call_source_tool(cli, TOOL_DELETE_SCHEDULE, arguments, &result, error);
}

const Verb verb_schedule_delete = { "schedule delete",     "NAME", "End a schedule",
                                    run_schedule_delete,   1,      1,
                                    OPTIONS(HUB_ID_OPTION) };

static void add_row(Table *table, Json *s) {
        _cleanup_free_ char *interval = format_duration(json_get_unsigned(s, "every_ms") * USEC_PER_MSEC),
                            *every = xasprintf("every %s", interval),
                            *next = local_time(json_get_string(s, "next")),
                            *runs = xasprintf("%" PRIu64, json_get_unsigned(s, "runs"));

        table_add(table, (const char *[]) { json_get_string(s, "name"),
                                            json_get(s, "every_ms")        ? every :
                                            json_get_string(s, "calendar") ?:
                                                                             "once",
                                            next, runs, json_get_string(s, "last_agent_id"),
                                            json_get_string(s, "summary") });
}

static int run_schedule_list(const Cli *cli, Error *error) {
        static const Column columns[] = {
                { "NAME" },
                { "WHEN", .width_min = 12 },
                { "NEXT" },
                { "RUNS", .dispensability = 1, .is_number = true },
                { "LAST AGENT", .dispensability = 2, .is_optional = true },
                { "WHAT", .width_min = 12, .dispensability = 3 },
                {},
        };

        return print_list(cli, TOOL_LIST_SCHEDULES, "schedules", columns, add_row,
                          "No schedules in this hub id. `nfltrctl schedule add` makes one.", error);
}

const Verb verb_schedule_list = { "schedule list",       "", "List the schedules of one hub id",
                                  run_schedule_list,     0,  0,
                                  OPTIONS(HUB_ID_OPTION) };
