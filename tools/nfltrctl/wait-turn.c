/* The option --wait of `spawn` and `send`. */

#include <signal.h>

#include "base/parse.h"
#include "nfltrctl/completion.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/wait.h"

#define PROGRESS_INTERVAL USEC_PER_SEC
#define RETRY_INTERVAL (250 * USEC_PER_MSEC)
#define CLEAR_LINE "\r\033[K"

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

        if (a->cli->json)
                print_json(completion);
        else
                (is_bare ? completion_print_bare : completion_print)(completion, buffer_bytes(&answer));

        a->printed_seq = json_get_unsigned(completion, "seq");
        r = acknowledge(a->hub, a->hub_id, completions, NULL, error);
        return r < 0 ? r : completion_exit_status(completion);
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
