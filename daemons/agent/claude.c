/* The claude-code harness: how Claude Code is started, and what carries out its stream's actions. */

#include <signal.h>
#include <sys/stat.h>

#include "agent/claude-session.h"
#include "agent/claude-stream.h"
#include "agent/input.h"
#include "agent/state.h"
#include "agent/turn.h"
#include "base/credential.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/proto.h"
#include "base/text.h"

#define INSTRUCTIONS "CLAUDE.md"
#define STATE_INSTRUCTIONS "instructions"
#define TOOL_NOTES_MAX 1000
/* Of what waits for Claude Code to read it. A prompt may grow sixfold as JSON. */
#define UNREAD_SIZE_MAX (16 * PROMPT_SIZE_MAX)

/* The agent can write to Claude Code's configuration, and these settings outrank that. The variable would
 * turn off every hook; the switch turns off all but ours, since another could rewrite a call after us. */
#define GUARDED_SETTINGS "{\"disableAllHooks\":true,\"env\":{\"CLAUDE_CODE_SIMPLE\":\"0\"}}"

#define API_KEY_DESCRIPTOR "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"
#define TOKEN_DESCRIPTOR "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR"

typedef struct Claude {
        ClaudeStream *stream;
        size_t n_tool_calls, n_reports;
        unsigned n_steers;

        /* With a tool policy, messages are held back until the guard is ready. */
        Guard *guard;
        Buffer held;
        bool is_holding;
} Claude;

static Claude *claude_free(Claude *claude) {
        claude_stream_free(claude->stream);
        guard_free(claude->guard);
        buffer_done(&claude->held);
        return mfree(claude);
}
DEFINE_CLEANUP(Claude *, claude_free)

static ClaudeStream *stream_of(const Turn *turn) {
        return ((Claude *) turn->harness_data)->stream;
}

static bool has_policy(const Turn *turn) {
        return !isempty(turn->job->tool_policy);
}

static const char *workspace_note(const Worker__Checkout *checkout) {
        if (checkout->shared)
                return "The working directory is the user's own git checkout. Your edits are collected "
                       "automatically, so do not commit unless you are asked to. You cannot push.";
        if (checkout->returns_edits)
                return "The working directory is your own git clone. Your edits are collected automatically "
                       "when you finish, committed or not. You cannot push, and there is no remote.";
        return "The working directory is your own git clone. Only your answer is returned when you finish, "
               "not your edits. You cannot push, and there is no remote.";
}

static void read_instructions(Turn *turn, Buffer *text) {
        static const char remark[] = "[nfltr: " INSTRUCTIONS " is not a regular file, so it is ignored]\n";
        struct stat st;

        if (lstat(INSTRUCTIONS, &st) < 0)
                return;

        /* A link could send any file to the model, and a FIFO would hang the turn. */
        if (S_ISREG(st.st_mode))
                (void) read_file(INSTRUCTIONS, PROMPT_SIZE_MAX, text);
        else
                spool_output(&turn->spool, bytes_from_string(remark), OUTPUT_LOG);
}

static int add_instructions(Turn *turn, char ***argv, Error *error) {
        const Worker__Checkout *checkout = turn->job->checkout;
        _cleanup_free_ char *path = state_path(STATE_INSTRUCTIONS);
        _cleanup_buffer_ Buffer text = {};

        if (checkout)
                buffer_printf(&text, "%s\n\n", workspace_note(checkout));

        /* The agent can edit the settings, and they run commands that are no tool calls. */
        if (checkout && checkout->trusts_settings && !has_policy(turn))
                strv_add(argv, "--setting-sources=project,local");
        else {
                /* A repository's settings could run hooks, or send the credential elsewhere. */
                strv_add(argv, "--setting-sources=");
                strv_add(argv, "--strict-mcp-config");
                read_instructions(turn, &text);
        }

        if (text.size == 0)
                return 0;

        strv_take(argv, xasprintf("--append-system-prompt-file=%s", path));
        int r = state_write(STATE_INSTRUCTIONS, buffer_bytes(&text));
        return r < 0 ? error_set_full(error, ERROR_LAUNCH_FAILED, r, "Failed to write %s: %m", path) : 0;
}

static char **claude_arguments(const Turn *turn, bool resumes) {
        static const char *const fixed[] = {
                "--print",
                "--verbose",
                "--input-format=stream-json",
                "--output-format=stream-json",
                "--include-partial-messages",
        };
        const Worker__Task *task = turn->job->task;
        _cleanup_free_ char *session = session_uuid(turn->job->agent_id, 0, 0);
        char **argv = NULL;

        strv_add(&argv, turn->job->command);
        for (size_t i = 0; i < ELEMENTSOF(fixed); i++)
                strv_add(&argv, fixed[i]);
        strv_take(&argv, xasprintf("--%s=%s", resumes ? "resume" : "session-id", session));
        strv_take(&argv, xasprintf("--permission-mode=%s",
                                   turn->job->allow_all_tools ? "bypassPermissions" : "acceptEdits"));

        if (has_policy(turn))
                strv_add(&argv, "--settings=" GUARDED_SETTINGS);
        if (!isempty(task->model))
                strv_take(&argv, xasprintf("--model=%s", task->model));
        if (!isempty(task->effort))
                strv_take(&argv, xasprintf("--effort=%s", task->effort));
        /* The stream has no cost before the result, so only Claude Code can watch this during the turn. */
        if (task->max_usd > 0)
                strv_take(&argv, xasprintf("--max-budget-usd=%.15g", task->max_usd));
        return argv;
}

void claude_hide_credentials(char **environment) {
        for (const CredentialSource *s = credential_sources; s->variable; s++) {
                environment_unset(environment, s->variable);
                environment_unset(environment, s->is_bearer ? TOKEN_DESCRIPTOR : API_KEY_DESCRIPTOR);
        }
}

/* Returns the credential that Claude Code is to read from SECRET_FD, or NULL. */
static char *take_credential(const char *login, char ***environment) {
        bool is_bearer;
        const char *chosen = credential_choose(login, *environment, &is_bearer);
        char *credential = chosen ? xstrdup(chosen) : NULL;

        claude_hide_credentials(*environment);
        if (credential)
                strv_take(environment,
                          xasprintf("%s=%d", is_bearer ? TOKEN_DESCRIPTOR : API_KEY_DESCRIPTOR, SECRET_FD));
        return credential;
}

static int configure_environment(const Turn *turn, char ***environment, Error *error) {
        /* Not the operator's HOME=, if there is one: sessions that share a directory can see each other. */
        const char *home = getenv("HOME");

        if (isempty(home))
                return error_set(error, ERROR_LAUNCH_FAILED, "The agent has no home directory.");

        _cleanup_free_ char *directory = xasprintf("%s/.claude", home);
        int r = has_policy(turn) ? session_reset_configuration(directory) : 0;
        if (r >= 0)
                r = make_directory(directory, 0700);
        if (r < 0)
                return error_set_full(error, ERROR_LAUNCH_FAILED, r, "Failed to prepare %s: %m", directory);

        environment_set(environment, "CLAUDE_CONFIG_DIR", directory);
        environment_set(environment, "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1");
        environment_set(environment, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        environment_set(environment, "DISABLE_AUTOUPDATER", "1");
        return 0;
}

static void queue_message(Turn *turn, Claude *claude, const char *uuid, Bytes text) {
        _cleanup_json_ Json *line = json_new_object();
        Json *message = json_set(line, "message", json_new_object());

        json_set_string(line, "type", "user");
        if (uuid)
                json_set_string(line, "uuid", uuid);
        /* Without this, a leading /command would run, and @file would be replaced by the file. */
        json_set_bool(line, "client_composed", true);
        json_set_string(message, "role", "user");
        json_set(message, "content", json_new_text(text));
        buffer_printf(claude->is_holding ? &claude->held : &turn->process.input, "%s\n", json_format(line));
}

static void note_tool(const Turn *turn, const char *name) {
        Claude *claude = turn->harness_data;

        if (++claude->n_tool_calls <= TOOL_NOTES_MAX)
                journal_note(turn, "Using %s.", name);
        else if (claude->n_tool_calls == TOOL_NOTES_MAX + 1)
                journal_note(turn, "Further tool calls are in the agent's log only.");
}

static void on_action(const ClaudeAction *action, void *userdata) {
        Turn *turn = userdata;

        switch (action->kind) {
        case CLAUDE_LOG:
                spool_output(&turn->spool, action->text, OUTPUT_LOG);
                break;
        case CLAUDE_TOOL:
                note_tool(turn, (const char *) action->text.data);
                break;
        case CLAUDE_PROGRESS:
                spool_progress(&turn->spool, (const char *) action->text.data, action->usage);
                break;
        case CLAUDE_STEERED:
                spool_steered(&turn->spool, (const char *) action->text.data);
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
        case CLAUDE_KILL:
                process_signal_group(&turn->process, SIGKILL);
                break;
        }
}

/* A call that gets no answer does not run. */
static void on_guard_send(void *userdata, Json *line) {
        Process *process = &((Turn *) userdata)->process;

        if (process->input_fd >= 0 && process->input.size < UNREAD_SIZE_MAX)
                buffer_printf(&process->input, "%s\n", json_format(line));
}

static void on_guard_ready(void *userdata) {
        Turn *turn = userdata;
        Claude *claude = turn->harness_data;

        if (!turn->decided)
                buffer_append(&turn->process.input, buffer_bytes(&claude->held));
        buffer_done(&claude->held);
        claude->is_holding = false;
}

static void on_guard_report(void *userdata, const char *summary, const char *detail) {
        Turn *turn = userdata;
        Claude *claude = turn->harness_data;
        _cleanup_free_ char *text = xasprintf("%s%s%s", summary, isempty(detail) ? "" : " ", detail);
        _cleanup_free_ char *clean = text_line(bytes_from_string(text), ERROR_SIZE_MAX);
        _cleanup_free_ char *line = xasprintf("[nfltr: %s]\n", clean);

        spool_output(&turn->spool, bytes_from_string(line), OUTPUT_LOG);
        if (++claude->n_reports <= TOOL_NOTES_MAX)
                journal_note(turn, "%s", summary);
}

static void show_activity(Turn *turn) {
        const ClaudeStream *stream = stream_of(turn);

        spool_progress(&turn->spool, claude_stream_activity(stream), claude_stream_usage(stream));
}

static bool on_guard_ask(void *userdata, const Worker__Ask *ask) {
        Turn *turn = userdata;

        show_activity(turn);
        return spool_ask(&turn->spool, ask);
}

static void on_guard_asked(void *userdata, const char *id, bool approved) {
        Turn *turn = userdata;

        spool_asked(&turn->spool, id, approved);
        show_activity(turn);
}

static const GuardActions guard_actions = {
        .send = on_guard_send,
        .ready = on_guard_ready,
        .report = on_guard_report,
        .ask = on_guard_ask,
        .asked = on_guard_asked,
};

static int add_guard(Turn *turn, Claude *claude, Error *error) {
        ToolPolicy *policy;

        if (tool_policy_parse(bytes_from_string(turn->job->tool_policy), &policy, error) < 0)
                return error_set(error, ERROR_LAUNCH_FAILED, "The worker cannot use the tool policy. %s",
                                 error->message);

        claude->guard = guard_new(policy, turn->job->has_grant, &guard_actions, turn);
        claude->is_holding = true;
        return 0;
}

static int claude_start(Turn *turn, Error *error) {
        const Worker__Job *job = turn->job;

        int resumes = session_find(job->agent_id, error);
        if (resumes < 0)
                return resumes;

        _cleanup_strv_ char **argv = claude_arguments(turn, resumes);
        _cleanup_strv_ char **environment = turn_environment(turn);
        _cleanup_free_ char *credential = take_credential(job->credential, &environment);
        _cleanup_(claude_freep) Claude *claude = new0(Claude, 1);

        int r = configure_environment(turn, &environment, error);
        if (r >= 0 && has_policy(turn))
                r = add_guard(turn, claude, error);
        if (r >= 0)
                r = add_instructions(turn, &argv, error);
        if (r < 0)
                return r;

        _cleanup_buffer_ Buffer prompt = {};

        buffer_append(&prompt, proto_bytes(job->task->prompt));
        input_append_for_model(job->task, &prompt);
        queue_message(turn, claude, NULL, buffer_bytes(&prompt));

        Invocation invocation = {
                .argv = argv,
                .environment = environment,
                .has_input = true,
                .is_private = claude->guard,
                .secret = credential,
        };
        r = process_start(&turn->process, &invocation, error);
        if (r < 0)
                return r;

        ClaudeRules rules = {
                .max_tokens = job->task->max_tokens,
                .max_usd = job->task->max_usd,
                .allow_all_tools = job->allow_all_tools,
                .resumed = resumes,
                .guard = claude->guard,
        };
        claude->stream = claude_stream_new(rules, on_action, turn);
        if (claude->guard)
                guard_start(claude->guard, clock_now(CLOCK_BOOTTIME));
        turn->harness_data = TAKE_PTR(claude);
        return 0;
}

static void claude_on_output(Turn *turn, Bytes data, usec_t now) {
        claude_stream_feed(stream_of(turn), data, now);
}

static usec_t claude_on_time(Turn *turn, usec_t now) {
        return claude_stream_advance(stream_of(turn), now);
}

static void claude_steer(Turn *turn, const char *id, Bytes text) {
        Claude *claude = turn->harness_data;
        _cleanup_free_ char *uuid = session_uuid(turn->job->agent_id, turn->job->turn, ++claude->n_steers);

        if (turn->process.input_fd < 0)
                return;

        queue_message(turn, claude, uuid, text);
        claude_stream_steer(claude->stream, id, uuid, clock_now(CLOCK_BOOTTIME));
}

static void claude_take_verdict(Turn *turn, const Worker__Verdict *verdict) {
        Claude *claude = turn->harness_data;

        if (claude && claude->guard)
                guard_take_verdict(claude->guard, verdict);
}

static void claude_stop(Turn *turn) {
        claude_stream_stop(stream_of(turn));
}

static void claude_finish(Turn *turn) {
        ClaudeStream *stream = stream_of(turn);

        claude_stream_end(stream, clock_now(CLOCK_BOOTTIME));
        if (!turn->decided)
                turn_fail_with_exit(turn, ERROR_HARNESS_FAILED, "Claude Code",
                                    " before it finished the turn");

        spool_output(&turn->spool, claude_stream_answer(stream), OUTPUT_ANSWER);
        turn->usage = claude_stream_usage(stream);
        turn->harness_data = claude_free(turn->harness_data);

        if (turn->error.code == ERROR_SESSION_LOST) {
                session_forget(turn->job->agent_id);
                turn->usage.cost_unreported = turn->usage.tokens > 0;
        } else
                session_remember(turn->job->agent_id, turn->usage.tokens > 0);
}

const Harness claude_harness = {
        .name = "claude-code",
        .start = claude_start,
        .on_output = claude_on_output,
        .on_time = claude_on_time,
        .steer = claude_steer,
        .take_verdict = claude_take_verdict,
        .stop = claude_stop,
        .finish = claude_finish,
};
