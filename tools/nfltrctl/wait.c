/* Printing completions, each once: print, flush, and only then acknowledge. */

#include <inttypes.h>

#include "nfltrctl/completion.h"
#include "nfltrctl/events.h"
#include "nfltrctl/verbs.h"
#include "nfltrctl/wait.h"

#define IDS_PER_CALL 1000
/* A monitor may never run dry, so after this many results no more events are asked for. */
#define ENOUGH_RESULTS 1000

int call_wait(Client *hub, const char *hub_id, char *const *agent_ids, bool is_until_idle, usec_t timeout,
              Json **ret, Error *error) {
        _cleanup_json_ Json *arguments = json_new_object();

        timeout = MIN(timeout, WAIT_TIMEOUT_MAX_MS * USEC_PER_MSEC);
        json_set_unsigned(arguments, "timeout_ms", (timeout + USEC_PER_MSEC - 1) / USEC_PER_MSEC);

        if (is_until_idle)
                json_set_bool(arguments, "until_idle", true);

        Json *ids = json_set(arguments, "agent_ids", json_new_array());
        for (size_t i = 0; agent_ids && agent_ids[i] && i < IDS_PER_CALL; i++)
                json_append(ids, json_new_text(bytes_from_string(agent_ids[i])));

        hub->call_timeout = timeout + USEC_PER_MINUTE;
        return hub_call_tool(hub, hub_id, TOOL_WAIT_FOR_AGENTS, arguments, ret, error);
}

int acknowledge(Client *hub, const char *hub_id, Json *completions, Json *events, Error *error) {
        _cleanup_json_ Json *seqs = json_new_array();

        add_seqs(seqs, completions);
        add_seqs(seqs, events);

        int r = flush_output(error);
        if (r < 0)
                return r;

        /* The output stands, so this is no failure of the command. */
        if (hub_settle(hub, hub_id, "Acknowledge", seqs, error) < 0)
                print_note("nfltrctl: %s What was printed will come again, marked redelivered.",
                           error->message);
        return 0;
}

typedef struct Collection {
        Client hub;
        const Cli *cli;
        char *hub_id;
        /* Those still to hear from. NULL for any. */
        char **agent_ids;
        /* By seq: a restarted hub offers again what is not acknowledged yet, and so does a session's hub id.
         */
        Json *seen;
        /* For --json, which prints once, at the end. */
        Json *completions, *events, *last_result;
        int status;
} Collection;

static void collection_done(Collection *c) {
        client_done(&c->hub);
        free(c->hub_id);
        strv_free(c->agent_ids);
        json_object_put(c->seen);
        json_object_put(c->completions);
        json_object_put(c->events);
        json_object_put(c->last_result);
}

static int take_events(Collection *c, Json *events, Error *error) {
        int n_new = 0;

        for (size_t i = 0; i < json_length(events); i++) {
                Json *event = json_at(events, i);
                const char *seq = json_format(json_get(event, "seq"));

                if (json_get(c->seen, seq))
                        continue;
                if (event_fetch_text(&c->hub, c->hub_id, event, error) < 0)
                        return -EIO;

                n_new++;
                json_set_bool(c->seen, seq, true);
                if (c->status == EXIT_SUCCESS && json_get(event, "reason"))
                        c->status = json_string_is(event, "kind", "monitor") ?
                                            completion_exit_status(event) :
                                            EXIT_REFUSED;
                if (c->cli->json)
                        json_append(c->events, json_object_get(event));
                else
                        event_print(event);
        }
        return n_new;
}

/* Returns how many of the last result's completions and events were new. */
static int take_completions(Collection *c, Error *error) {
        Json *batch = json_get(c->last_result, "completions"), *events = json_get(c->last_result, "events");
        int n_new = take_events(c, events, error);

        if (n_new < 0)
                return n_new;

        for (size_t i = 0; i < json_length(batch); i++) {
                Json *completion = json_at(batch, i);
                const char *seq = json_format(json_get(completion, "seq"));
                _cleanup_buffer_ Buffer answer = {};

                if (!json_get_bool(completion, "superseded"))
                        strv_remove(c->agent_ids, strempty(json_get_string(completion, "agent_id")));
                if (json_get(c->seen, seq))
                        continue;

                int r = completion_fetch_answer(&c->hub, completion, &answer, error);
                if (r < 0)
                        return r;

                n_new++;
                json_set_bool(c->seen, seq, true);
                c->status = c->status ?: completion_exit_status(completion);
                if (c->cli->json)
                        json_append(c->completions, json_object_get(completion));
                else
                        completion_print(completion, buffer_bytes(&answer));
        }

        return !c->cli->json && acknowledge(&c->hub, c->hub_id, batch, events, error) < 0 ? -EIO : n_new;
}

static bool has_enough(const Collection *c, bool wants_all, usec_t deadline) {
        return json_object_object_length(c->seen) >= ENOUGH_RESULTS &&
               json_length(json_get(c->last_result, "completions")) == 0 &&
               (!wants_all || json_length(json_get(c->last_result, "pending")) == 0 ||
                clock_now(CLOCK_MONOTONIC) >= deadline);
}

static int collect(Collection *c, usec_t deadline, Error *error) {
        bool wants_all = c->agent_ids || cli_option(c->cli, "all");

        for (;;) {
                Json *result = NULL;

                int r = call_wait(&c->hub, c->hub_id, c->agent_ids, wants_all,
                                  usec_until(deadline, clock_now(CLOCK_MONOTONIC)), &result, error);
                if (r < 0)
                        return r;
                json_object_put(EXCHANGE(c->last_result, result));

                int n_new = take_completions(c, error);
                if (n_new < 0)
                        return n_new;

                Json *pending = json_get(result, "pending");
                if (!c->agent_ids && has_enough(c, wants_all, deadline)) {
                        json_set_bool(result, "timed_out", wants_all && json_length(pending) > 0);
                        return 0;
                }
                if (json_get_bool(result, "timed_out")) {
                        if (clock_now(CLOCK_MONOTONIC) >= deadline)
                                return 0;
                } else if (n_new > 0 && json_get_bool(result, "more"))
                        continue;
                else if (!wants_all || (c->agent_ids && !*c->agent_ids) ||
                         (n_new == 0 && json_length(pending) == 0))
                        return 0;
                else if (n_new == 0 && !c->agent_ids)
                        /* A session's completions stay, so only asking by name makes the hub wait. */
                        for (size_t i = 0; i < json_length(pending); i++)
                                strv_add(&c->agent_ids, json_object_get_string(json_at(pending, i)));
        }
}

static int run_wait(const Cli *cli, Error *error) {
        _cleanup_(collection_done) Collection c = { .cli = cli,
                                                    .seen = json_new_object(),
                                                    .completions = json_new_array(),
                                                    .events = json_new_array() };
        usec_t timeout = USEC_INFINITY;
        char id[NAME_SIZE];
        int r;

        if ((r = cli_duration(cli, "timeout", &timeout, error)) < 0 ||
            (r = client_open(&c.hub, cli, &hub_service, error)) < 0)
                return r;
        STRV_FOREACH(typed, cli->operands)
                if ((r = agent_find(&c.hub, *typed, id, error)) < 0)
                        return r;
                else if (!strv_contains(c.agent_ids, id))
                        strv_add(&c.agent_ids, id);

        if ((r = hub_choose_id(&c.hub, cli, c.agent_ids ? *c.agent_ids : NULL, &c.hub_id, error)) < 0 ||
            (r = collect(&c, timeout == USEC_INFINITY ? timeout : clock_now(CLOCK_MONOTONIC) + timeout,
                         error)) < 0)
                return r;

        bool has_timed_out = json_get_bool(c.last_result, "timed_out");
        if (cli->json) {
                json_set(c.last_result, "completions", json_object_get(c.completions));
                json_set(c.last_result, "events", json_object_get(c.events));
                print_json(c.last_result);
                if ((r = acknowledge(&c.hub, c.hub_id, c.completions, c.events, error)) < 0)
                        return r;
        } else if (has_timed_out)
                print_note("Timed out with %" PRIu64 " still at work.",
                           json_get_unsigned(c.last_result, "pending_count"));
        else if (json_object_object_length(c.seen) == 0 || (*cli->operands && *c.agent_ids))
                print_note("Nothing more is to come. `nfltrctl show AGENT` prints a result that was "
                           "delivered before.");

        return has_timed_out ? EXIT_TIMEOUT : c.status;
}

const Verb verb_wait = {
        "wait",
        "[AGENT...]",
        "Print results that have not been delivered yet",
        run_wait,
        0,
        UINT32_MAX,
        OPTIONS({ "all", NULL, "Go on until no agent is at work" },
                { "timeout", "DURATION", "Give up after this, such as 10m" }, HUB_ID_OPTION),
        .details =
                "With agents named, it waits for each of them. Without, it returns as soon as there is a\n"
                "result or an event. Each is printed once. Those of an MCP session are shown, and left for "
                "it.\n",
};
