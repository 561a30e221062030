/* The claude-code harness: how Claude Code is started, and what carries out its stream's actions. */

#include <signal.h>
#include <sys/stat.h>

#include "agent/claude-stream.h"
#include "agent/turn.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/proto.h"

#define INSTRUCTIONS "CLAUDE.md"
#define TOOL_NOTES_MAX 1000

#define API_KEY_DESCRIPTOR "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"
#define TOKEN_DESCRIPTOR "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR"

typedef struct Claude {
        ClaudeStream *stream;
        size_t n_tool_calls;
} Claude;

static void add_instructions(Turn *turn, char ***argv) {
        static const char remark[] = "[nfltr: " INSTRUCTIONS " is not a regular file, so it is ignored]\n";
        struct stat st;

        if (lstat(INSTRUCTIONS, &st) < 0)
                return;

        /* A link could send any file to the model, and a FIFO would hang the turn. */
        if (S_ISREG(st.st_mode))
                strv_add(argv, "--append-system-prompt-file=" INSTRUCTIONS);
        else
                spool_output(&turn->spool, bytes_from_string(remark), OUTPUT_LOG);
}

static char **claude_arguments(Turn *turn) {
        static const char *const fixed[] = {
                "--print",
                "--verbose",
                "--input-format=stream-json",
                "--output-format=stream-json",
                "--include-partial-messages",
                /* A repository's settings could run hooks, or send the credential elsewhere. */
                "--setting-sources=",
                "--strict-mcp-config",
        };
        const Worker__Task *task = turn->job->task;
        char **argv = NULL;

        strv_add(&argv, turn->job->command);
        for (size_t i = 0; i < ELEMENTSOF(fixed); i++)
                strv_add(&argv, fixed[i]);
        strv_take(&argv, xasprintf("--permission-mode=%s",
                                   turn->job->allow_all_tools ? "bypassPermissions" : "acceptEdits"));

        if (!isempty(task->model))
                strv_take(&argv, xasprintf("--model=%s", task->model));
        if (!isempty(task->effort))
                strv_take(&argv, xasprintf("--effort=%s", task->effort));
        /* The stream has no cost before the result, so only Claude Code can watch this during the turn. */
        if (task->max_usd > 0)
                strv_take(&argv, xasprintf("--max-budget-usd=%.15g", task->max_usd));

        add_instructions(turn, &argv);
        return argv;
}

/* Takes every credential out of the environment, which tools inherit and can read in /proc. Returns the one
 * that Claude Code is to read from SECRET_FD, or NULL. */
static char *take_credential(const char *login, char ***environment) {
        /* In Claude Code's own order of preference. Either kind of token is sent as a bearer token. */
        static const struct {
                const char *variable, *descriptor;
        } sources[] = {
                { "ANTHROPIC_AUTH_TOKEN", TOKEN_DESCRIPTOR },
                { "ANTHROPIC_API_KEY", API_KEY_DESCRIPTOR },
                { "CLAUDE_CODE_OAUTH_TOKEN", TOKEN_DESCRIPTOR },
        };
        const char *descriptor = startswith(login, "sk-ant-oat") ? TOKEN_DESCRIPTOR : API_KEY_DESCRIPTOR;
        char *credential = isempty(login) ? NULL : xstrdup(login);

        for (size_t i = 0; i < ELEMENTSOF(sources); i++) {
                const char *value = strv_lookup(*environment, sources[i].variable);

                if (!credential && !isempty(value)) {
                        credential = xstrdup(value);
                        descriptor = sources[i].descriptor;
                }
                environment_unset(*environment, sources[i].variable);
                environment_unset(*environment, sources[i].descriptor);
        }

        if (credential)
                strv_take(environment, xasprintf("%s=%d", descriptor, SECRET_FD));
        return credential;
}

static int configure_environment(char ***environment, Error *error) {
        /* Not the operator's HOME=, if there is one: sessions that share a directory can see each other. */
        const char *home = getenv("HOME");

        if (isempty(home))
                return error_set(error, ERROR_LAUNCH_FAILED, "The agent has no home directory.");

        _cleanup_free_ char *directory = xasprintf("%s/.claude", home);
        int r = make_directory(directory, 0700);
        if (r < 0)
                return error_set_full(error, ERROR_LAUNCH_FAILED, r, "Failed to create %s: %m", directory);

        environment_set(environment, "CLAUDE_CONFIG_DIR", directory);
        environment_set(environment, "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1");
        environment_set(environment, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        environment_set(environment, "DISABLE_AUTOUPDATER", "1");
        return 0;
}

static void queue_message(Process *process, Bytes text) {
        _cleanup_json_ Json *line = json_new_object();
        Json *message = json_set(line, "message", json_new_object());

        json_set_string(line, "type", "user");
        /* Without this, a leading /command would run, and @file would be replaced by the file. */
        json_set_bool(line, "client_composed", true);
        json_set_string(message, "role", "user");
        json_set(message, "content", json_new_text(text));
        buffer_printf(&process->input, "%s\n", json_format(line));
}

static void note_tool(Claude *claude, const char *name) {
        if (++claude->n_tool_calls <= TOOL_NOTES_MAX)
                journal_note("Using %s.", name);
        else if (claude->n_tool_calls == TOOL_NOTES_MAX + 1)
                journal_note("Further tool calls are in the agent's log only.");
}

static void on_action(const ClaudeAction *action, void *userdata) {
        Turn *turn = userdata;

        switch (action->kind) {
        case CLAUDE_LOG:
                spool_output(&turn->spool, action->text, OUTPUT_LOG);
                break;
        case CLAUDE_TOOL:
                note_tool(turn->harness_data, (const char *) action->text.data);
                break;
        case CLAUDE_PROGRESS:
                spool_progress(&turn->spool, (const char *) action->text.data, action->usage);
                break;
        case CLAUDE_VERDICT:
                turn_decide(turn, action->verdict);
                break;
        case CLAUDE_INTERRUPT:
                process_signal_group(&turn->process, SIGINT);
                break;
        case CLAUDE_DISMISS:
                /* At end-of-file alone it would wait for its background work. */
                process_close_input(&turn->process);
                process_signal_group(&turn->process, SIGTERM);
                break;
        }
}

static int claude_start(Turn *turn, Error *error) {
        const Worker__Job *job = turn->job;
        _cleanup_strv_ char **argv = claude_arguments(turn);
        _cleanup_strv_ char **environment = turn_environment(turn);
        _cleanup_free_ char *credential = take_credential(job->credential, &environment);

        int r = configure_environment(&environment, error);
        if (r < 0)
                return r;

        queue_message(&turn->process, proto_bytes(job->task->prompt));
        Invocation invocation = {
                .argv = argv,
                .environment = environment,
                .has_input = true,
                .secret = credential,
        };
        r = process_start(&turn->process, &invocation, error);
        if (r < 0)
                return r;

        ClaudeRules rules = {
                .max_tokens = job->task->max_tokens,
                .max_usd = job->task->max_usd,
                .allow_all_tools = job->allow_all_tools,
        };
        Claude *claude = turn->harness_data = new0(Claude, 1);
        claude->stream = claude_stream_new(rules, on_action, turn);
        return 0;
}

static ClaudeStream *stream_of(const Turn *turn) {
        return ((Claude *) turn->harness_data)->stream;
}

static void claude_on_output(Turn *turn, Bytes data, usec_t now) {
        claude_stream_feed(stream_of(turn), data, now);
}

static usec_t claude_on_time(Turn *turn, usec_t now) {
        return claude_stream_advance(stream_of(turn), now);
}

static void claude_stop(Turn *turn) {
        claude_stream_stop(stream_of(turn));
}

static void claude_finish(Turn *turn) {
        _cleanup_(claude_stream_freep) ClaudeStream *stream = stream_of(turn);

        claude_stream_end(stream, clock_now(CLOCK_BOOTTIME));
        if (!turn->decided)
                turn_fail_with_exit(turn, "Claude Code", " before it finished the turn");

        spool_output(&turn->spool, claude_stream_answer(stream), OUTPUT_ANSWER);
        turn->usage = claude_stream_usage(stream);
        turn->harness_data = mfree(turn->harness_data);
}

const Harness claude_harness = {
        .name = "claude-code",
        .start = claude_start,
        .on_output = claude_on_output,
        .on_time = claude_on_time,
        .stop = claude_stop,
        .finish = claude_finish,
};
