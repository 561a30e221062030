/* Printing completions, each once: print, flush, and only then acknowledge. */

#include <inttypes.h>
#include <signal.h>

#include "base/answer.h"
#include "base/parse.h"
#include "nfltrctl/events.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/verbs.h"
#include "nfltrctl/wait.h"

#define PROGRESS_INTERVAL USEC_PER_SEC
#define RETRY_INTERVAL (250 * USEC_PER_MSEC)
#define CLEAR_LINE "\r\033[K"
#define IDS_PER_CALL 1000
/* A monitor may never run dry, so after this many results no more events are asked for. */
#define ENOUGH_RESULTS 1000

static const char *answer_key(Json *completion) {
        return json_string_is(completion, "state", "completed") ? "text" : "partial_answer";
}

int completion_fetch_answer(Client *hub, Json *completion, Buffer *out, Error *error) {
        _cleanup_free_ char *path =
                bus_object_path(HUB_AGENTS_PATH, strempty(json_get_string(completion, "agent_id")));
        _cleanup_message_ sd_bus_message *reply = NULL;
        Bytes answer = json_get_bytes(completion, answer_key(completion));
        size_t size = json_get_unsigned(completion, "answer_bytes");

        /* The text is cut, or had bytes that JSON cannot carry. */
        if (json_get(completion, "next_offset") || answer.size != size) {
                int r = client_call(hub, (Method){ "ReadAnswer", path, AGENT_INTERFACE }, &reply, error, "u",
                                    (uint32_t) json_get_unsigned(completion, "turn"));
                if (r < 0)
                        return r;
                if (sd_bus_message_read_array(reply, 'y', (const void **) &answer.data, &answer.size) < 0)
                        return malformed_reply(error);

                answer = bytes_head(answer, size);
                json_set(completion, answer_key(completion), json_new_text(answer));
                json_set(completion, "next_offset", NULL);
        }

        if (!json_get(completion, "result") && json_string_is(completion, "state", "completed"))
                json_set(completion, "result", answer_result(answer));

        buffer_append(out, answer);
        return 0;
}

char *usage_describe(Json *usage) {
        uint64_t tokens = json_get_unsigned(usage, "tokens");

        if (tokens == 0)
                return xstrdup("");
        return xasprintf("%" PRIu64 " tokens, %s$%.4f", tokens,
                         json_get_bool(usage, "cost_unreported") ? "at least " : "",
                         json_get_double(usage, "cost_usd"));
}

static char *completion_heading(Json *c) {
        _cleanup_free_ char *usage = usage_describe(json_get(c, "usage"));
        const char *machine = json_get_string(c, "machine"), *reason = json_get_string(c, "reason");
        Buffer line = {};

        buffer_printf(&line, "%s %s", strempty(json_get_string(c, "agent_id")),
                      strempty(json_get_string(c, "state")));
        if (machine)
                buffer_printf(&line, " on %s", machine);
        if (!isempty(usage))
                buffer_printf(&line, " (%s)", usage);
        if (json_get_bool(c, "superseded"))
                buffer_printf(&line, " [superseded]");
        if (json_get_bool(c, "redelivered"))
                buffer_printf(&line, " [redelivered]");
        if (reason)
                buffer_printf(&line, ": %s: %s", reason, strempty(json_get_string(c, "error")));
        return buffer_take_string(&line);
}

/* NULL if the turn left none. */
static char *describe_edits(Json *c) {
        const char *id = strempty(json_get_string(c, "agent_id")), *branch = json_get_string(c, "branch");

        if (branch)
                return xasprintf("Branch %s at %.12s%s. Read it with `nfltrctl diff %s`, get it with "
                                 "`nfltrctl fetch %s`.",
                                 branch, strempty(json_get_string(c, "sha")),
                                 json_get_bool(c, "pushed") ? ", pushed" : "", id, id);
        if (json_length(json_get(c, "artifacts")) > 0)
                return xasprintf("It left a patch. Read it with `nfltrctl diff %s`.", id);
        return NULL;
}

void print_answer(Bytes answer, bool ends_line) {
        print_text(stdout, answer);
        if (ends_line && answer.size > 0 && answer.data[answer.size - 1] != '\n')
                putchar('\n');
}

void completion_print(Json *completion, Bytes answer) {
        _cleanup_free_ char *heading = completion_heading(completion), *edits = describe_edits(completion);
        _cleanup_free_ char *line = text_fit(heading, SIZE_MAX);

        fputs("== ", stdout);
        print_styled(stdout, style_of_state(json_get_string(completion, "state")), line);
        putchar('\n');
        print_answer(answer, true);
        if (edits) {
                fputs("-- ", stdout);
                print_indented(strlen("-- "), edits);
        }
}

static int completion_exit_status(Json *completion) {
        if (json_get_bool(completion, "superseded"))
                return EXIT_SUCCESS;

        ErrorCode reason = error_from_name(strempty(json_get_string(completion, "reason")));
        int status = cli_exit_status(reason);

        /* Those two are about this command, and a turn cannot make them true. */
        return status == EXIT_USAGE || status == EXIT_UNREACHABLE ? EXIT_TURN_FAILED : status;
}

static int call_wait(Client *hub, const char *hub_id, char *const *agent_ids, bool is_until_idle,
                     usec_t timeout, Json **ret, Error *error) {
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

static int acknowledge(Client *hub, const char *hub_id, Json *completions, Json *events, Error *error) {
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

int agent_find(Client *hub, const char *typed, char ret[static NAME_SIZE], Error *error) {
        _cleanup_free_ char *id = NULL;

        if (name_normalize(typed, ret) < 0 || strlen(ret) >= AGENT_ID_SIZE - 1)
                return agent_id_from_typed(typed, ret, error);

        int r = client_call_string(hub, (Method){ "FindAgent" }, &id, error, "s", ret);
        return r < 0 ? r : agent_id_from_typed(id, ret, error);
}

int agent_show(Client *hub, const char *agent, Json **ret, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_free_ char *path = NULL;
        char id[NAME_SIZE];

        if (agent_find(hub, agent, id, error) < 0 || agent_path(id, &path, error) < 0 ||
            client_call(hub, (Method){ "Show", path, AGENT_INTERFACE }, &reply, error, "") < 0)
                return -EIO;
        return reply_to_json(reply, ret, error);
}

static void show_progress(Client *hub, const char *agent_id, usec_t elapsed) {
        _cleanup_json_ Json *agent = NULL;
        Error ignored;

        if (agent_show(hub, agent_id, &agent, &ignored) < 0)
                return;

        const char *machine = json_get_string(agent, "machine");
        _cleanup_free_ char *duration = format_duration(elapsed);
        _cleanup_free_ char *text =
                xasprintf("%s %s %s, %s  %s", agent_id, machine ? "on" : "waits for", machine ?: "a node",
                          duration, strempty(json_get_string(agent, "progress")));
        _cleanup_free_ char *line = text_fit(text, terminal_width(stderr) - 1);

        fprintf(stderr, CLEAR_LINE "%s", line);
}

/* One turn that the command waits for. */
typedef struct Awaited {
        Client *hub;
        const Cli *cli;
        const char *hub_id, *agent_id;
        uint64_t turn, printed_seq;
        /* The turn may end before it has the message, which then starts the next one. */
        bool may_slip, shows_progress;
} Awaited;

/* Prints and acknowledges it. With nothing else in the output, an answer stands bare, for scripts. */
static int deliver(Awaited *a, Json *completion, bool is_bare, Error *error) {
        _cleanup_json_ Json *completions = json_new_array();
        _cleanup_buffer_ Buffer answer = {};

        if (a->shows_progress)
                fputs(CLEAR_LINE, stderr);

        int r = completion_fetch_answer(a->hub, json_append(completions, json_object_get(completion)),
                                        &answer, error);
        if (r < 0)
                return r;

        int status = completion_exit_status(completion);
        if (a->cli->json)
                print_json(completion);
        else if (!is_bare)
                completion_print(completion, buffer_bytes(&answer));
        else {
                _cleanup_free_ char *heading = completion_heading(completion),
                                    *edits = describe_edits(completion);

                print_answer(buffer_bytes(&answer), isatty(STDOUT_FILENO));
                if (status != EXIT_SUCCESS || isatty(STDERR_FILENO))
                        print_note("%s", heading);
                if (edits)
                        print_note("%s", edits);
        }

        a->printed_seq = json_get_unsigned(completion, "seq");
        r = acknowledge(a->hub, a->hub_id, completions, NULL, error);
        return r < 0 ? r : status;
}

static bool is_outcome(Awaited *a, Json *completion) {
        _cleanup_json_ Json *agent = NULL;
        Error ignored;

        if (json_get_unsigned(completion, "turn") != a->turn || json_get_bool(completion, "superseded"))
                return false;
        if (!EXCHANGE(a->may_slip, false) || agent_show(a->hub, a->agent_id, &agent, &ignored) < 0 ||
            json_get_unsigned(agent, "turns") <= a->turn)
                return true;

        a->turn++;
        return false;
}

static int await_outcome(Awaited *a, Error *error) {
        char *ids[] = { (char *) a->agent_id, NULL };
        usec_t start = clock_now(CLOCK_MONOTONIC);

        for (;;) {
                _cleanup_json_ Json *result = NULL, *agent = NULL;
                uint64_t printed_before = a->printed_seq;

                int r = call_wait(a->hub, a->hub_id, ids, false,
                                  a->shows_progress ? PROGRESS_INTERVAL : USEC_INFINITY, &result, error);
                if (r < 0)
                        return r;

                Json *completions = json_get(result, "completions");
                for (size_t i = 0; i < json_length(completions); i++) {
                        Json *completion = json_at(completions, i);

                        if (is_outcome(a, completion))
                                return deliver(a, completion, a->printed_seq == 0, error);
                        if (json_get_unsigned(completion, "seq") > a->printed_seq &&
                            (r = deliver(a, completion, false, error)) < 0)
                                return r;
                }

                if (a->shows_progress)
                        show_progress(a->hub, a->agent_id, clock_now(CLOCK_MONOTONIC) - start);
                if (json_get_bool(result, "timed_out") || a->printed_seq != printed_before)
                        continue;

                /* A repeated request id, or another `wait`, may have consumed it. Here it is, marked. */
                if ((r = agent_show(a->hub, a->agent_id, &agent, error)) < 0)
                        return r;

                completions = json_get(agent, "completions");
                for (size_t i = 0; i < json_length(completions); i++) {
                        Json *completion = json_at(completions, i);

                        if (is_outcome(a, completion)) {
                                json_set_bool(completion, "redelivered",
                                              json_get_bool(completion, "delivered"));
                                json_object_object_del(completion, "delivered");
                                return deliver(a, completion, a->printed_seq == 0, error);
                        }
                }

                if (json_get_unsigned(agent, "turns") < a->turn &&
                    !json_string_is(agent, "status", "pending") &&
                    !json_string_is(agent, "status", "running")) {
                        print_note("%s ended before it had the message. Send it again.", a->agent_id);
                        return EXIT_TURN_FAILED;
                }

                /* A completion that is left for a session keeps the hub from waiting. */
                usleep(RETRY_INTERVAL);
        }
}

static char interruption_note[128];

static void on_interrupt(int signal_number) {
        (void) !write(STDERR_FILENO, interruption_note, strlen(interruption_note));
        _exit(128 + signal_number);
}

int wait_for_turn(Client *hub, const Cli *cli, const char *hub_id, Json *started, Error *error) {
        Awaited a = { hub,
                      cli,
                      hub_id,
                      strempty(json_get_string(started, "agent_id")),
                      json_get_unsigned(started, "turn") ?: 1,
                      .may_slip = json_string_is(started, "mode", "steer"),
                      .shows_progress = terminal_is_capable(stderr) && !cli->json };

        snprintf(interruption_note, sizeof(interruption_note),
                 "\n%s keeps running. Collect it with: nfltrctl wait %s\n", a.agent_id, a.agent_id);
        signal(SIGINT, on_interrupt);
        signal(SIGTERM, on_interrupt);

        int r = await_outcome(&a, error);
        if (r < 0 && a.shows_progress)
                fputs(CLEAR_LINE, stderr);
        return r;
}

int wait_for_answer(Client *hub, const Cli *cli, const char *hub_id, const char *agent_id, Error *error) {
        _cleanup_json_ Json *started = json_new_object();

        json_set_string(started, "agent_id", agent_id);
        return wait_for_turn(hub, cli, hub_id, started, error);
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

        if (cli_option(cli, "timeout") && parse_duration(cli_option(cli, "timeout"), &timeout) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--timeout takes a duration such as 30s or 10m.");

        if ((r = client_open(&c.hub, cli, &hub_service, error)) < 0)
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
