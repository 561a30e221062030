/* A result does not end the turn by itself: work in the background can wake the model again, and a second
 * result follows. So a good result stands only once nothing more is expected. A bad one stands at once. */

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "agent/claude-lines.h"
#include "agent/claude-log.h"
#include "agent/claude-session.h"
#include "agent/claude-stream.h"
#include "agent/claude-usage.h"
#include "base/text.h"

#define QUOTE_SIZE_MAX 1000
#define TOOL_NAME_SIZE_MAX 100

struct ClaudeStream {
        ClaudeRules rules;
        ClaudeActionHandler handler;
        void *userdata;

        LineReader reader;
        bool skipped_line;
        /* For the guard: the start of the line as it came. */
        Buffer whole_line;

        UsageMeter meter;
        char streaming_id[MESSAGE_ID_SIZE];
        char activity[ACTIVITY_SIZE_MAX + 1];
        bool activity_changed;

        /* The text blocks of the main agent's latest message that had any, and the latest result's text. */
        char said_id[MESSAGE_ID_SIZE];
        Buffer said, result_text;
        char *denied_tool;

        /* Working lasts from the prompt, or from whatever wakes the model, until a result. */
        bool working, has_result, decided, dismissed;
        size_t n_background_agents, n_background_commands;
        usec_t settle_at;
        /* UUID=ID of each message that Claude Code was handed and has not consumed. */
        char **steers;
        /* It has consumed one since the last result. */
        bool owes_answer;
};

ClaudeStream *claude_stream_new(ClaudeRules rules, ClaudeActionHandler handler, void *userdata) {
        ClaudeStream *s = new0(ClaudeStream, 1);

        s->rules = rules;
        s->meter.resumed = rules.resumed;
        s->handler = handler;
        s->userdata = userdata;
        s->working = true;
        s->settle_at = USEC_INFINITY;
        return s;
}

ClaudeStream *claude_stream_free(ClaudeStream *s) {
        if (!s)
                return NULL;

        line_reader_reset(&s->reader);
        buffer_done(&s->whole_line);
        buffer_done(&s->said);
        buffer_done(&s->result_text);
        free(s->denied_tool);
        strv_free(s->steers);
        return mfree(s);
}

Usage claude_stream_usage(const ClaudeStream *s) {
        return usage_meter_read(&s->meter);
}

const char *claude_stream_activity(const ClaudeStream *s) {
        return (s->rules.guard ? guard_activity(s->rules.guard) : NULL) ?: s->activity;
}

Bytes claude_stream_answer(const ClaudeStream *s) {
        Bytes said = buffer_bytes(&s->said), result = buffer_bytes(&s->result_text);

        /* Some versions put only one of the message's text blocks into the result. */
        return memmem(said.data, said.size, result.data, result.size) ? said : result;
}

static void act(ClaudeStream *s, ClaudeActionKind kind, Bytes text) {
        s->handler(&(ClaudeAction) { .kind = kind, .text = text, .usage = claude_stream_usage(s) },
                   s->userdata);
}

static void _printf_(2, 3) log_remark(ClaudeStream *s, const char *format, ...) {
        char remark[QUOTE_SIZE_MAX + 2];
        va_list ap;

        va_start(ap, format);
        vsnprintf(remark, sizeof(remark), format, ap);
        va_end(ap);

        _cleanup_free_ char *clean = text_line(bytes_from_string(remark), QUOTE_SIZE_MAX);
        _cleanup_free_ char *line = xasprintf("[nfltr: %s]\n", clean);
        act(s, CLAUDE_LOG, bytes_from_string(line));
}

static void set_activity(ClaudeStream *s, const char *activity) {
        s->activity_changed |= !streq(s->activity, activity);
        STRING_COPY(s->activity, activity);
}

static void dismiss(ClaudeStream *s) {
        if (!EXCHANGE(s->dismissed, true))
                act(s, CLAUDE_DISMISS, bytes_from_string(""));
}

void claude_stream_stop(ClaudeStream *s) {
        if (EXCHANGE(s->decided, true))
                return;

        if (s->rules.guard)
                guard_close(s->rules.guard);
        if (s->working)
                act(s, CLAUDE_INTERRUPT, bytes_from_string(""));
        else
                dismiss(s);
}

static void decide(ClaudeStream *s, const Error *verdict) {
        if (s->decided)
                return;

        s->handler(
                &(ClaudeAction) { CLAUDE_VERDICT, bytes_from_string(""), claude_stream_usage(s), verdict },
                s->userdata);
        claude_stream_stop(s);
}

static void fail_unguarded(ClaudeStream *s, const Error *verdict) {
        act(s, CLAUDE_KILL, bytes_from_string(""));
        decide(s, verdict);
}

/* The latest result was a good one, and is the last. */
static void settle(ClaudeStream *s) {
        Error verdict = {};

        if (s->denied_tool && !s->rules.allow_all_tools)
                (void) error_set(
                        &verdict, ERROR_TOOLS_NOT_ALLOWED,
                        "The agent was denied a use of %s. To allow it, give the node a tool policy with an "
                        "allow rule, or join it with --allow-all-tools.",
                        s->denied_tool);
        else if (text_trim(claude_stream_answer(s)).size == 0)
                (void) error_set(&verdict, ERROR_HARNESS_FAILED,
                                 "Claude Code reported success, but gave no answer.");

        s->working = false;
        decide(s, &verdict);
}

static bool has_background_work(const ClaudeStream *s) {
        return s->n_background_agents > 0 || s->n_background_commands > 0;
}

static void schedule_settling(ClaudeStream *s, usec_t now) {
        if (s->working)
                return;

        if (s->n_background_agents > 0)
                s->settle_at = USEC_INFINITY;
        else if (s->n_background_commands == 0 && strv_length(s->steers) > 0)
                s->settle_at = now + CLAUDE_STEER_GRACE;
        else
                s->settle_at =
                        now + (s->n_background_commands > 0 ? CLAUDE_BACKGROUND_GRACE : CLAUDE_RESULT_GRACE);

        if (has_background_work(s))
                set_activity(s, "Waiting for work in the background");
}

void claude_stream_steer(ClaudeStream *s, const char *id, const char *uuid, usec_t now) {
        strv_take(&s->steers, xasprintf("%s=%s", uuid, id));
        schedule_settling(s, now);
}

static void on_consumed(ClaudeStream *s, const char *uuid) {
        const char *id = strv_lookup(s->steers, strempty(uuid));

        /* Once the turn is decided no answer will count, so the message is left for the next turn. */
        if (!id || s->decided)
                return;

        _cleanup_free_ char *entry = xasprintf("%s=%s", uuid, id);
        log_remark(s, "the agent has read a new message");
        act(s, CLAUDE_STEERED, bytes_from_string(id));
        strv_remove(s->steers, entry);
        s->working = s->owes_answer = true;
}

static usec_t advance_settling(ClaudeStream *s, usec_t now) {
        if (s->decided || s->working)
                return USEC_INFINITY;
        if (now < s->settle_at)
                return s->settle_at;

        if (s->n_background_commands > 0)
                log_remark(s, "ending the commands that still run in the background");
        settle(s);
        return USEC_INFINITY;
}

usec_t claude_stream_advance(ClaudeStream *s, usec_t now) {
        usec_t next = advance_settling(s, now);
        Error verdict;

        if (s->rules.guard && guard_advance(s->rules.guard, now, &next, &verdict) < 0)
                fail_unguarded(s, &verdict);
        return next;
}

static void check_budget(ClaudeStream *s) {
        Usage usage = claude_stream_usage(s);
        Error verdict;

        if (s->rules.max_tokens > 0 && usage.tokens > s->rules.max_tokens)
                (void) error_set(&verdict, ERROR_BUDGET_EXCEEDED,
                                 "The agent used %" PRIu64 " tokens, and its budget is %" PRIu64 ".",
                                 usage.tokens, s->rules.max_tokens);
        else if (s->rules.max_usd > 0 && usage.cost_usd > s->rules.max_usd)
                (void) error_set(&verdict, ERROR_BUDGET_EXCEEDED,
                                 "The agent spent %g USD, and its budget is %g.", usage.cost_usd,
                                 s->rules.max_usd);
        else
                return;

        decide(s, &verdict);
}

static bool is_of_subagent(Json *line) {
        return json_get_string(line, "parent_tool_use_id");
}

static void log_block(ClaudeStream *s, Json *line, Json *block) {
        _cleanup_buffer_ Buffer log = {};

        claude_log_block(&log, block, is_of_subagent(line));
        if (log.size > 0)
                act(s, CLAUDE_LOG, buffer_bytes(&log));
}

static void on_text(ClaudeStream *s, const char *id, Bytes text) {
        if (text.size == 0)
                return;

        if (strncmp(s->said_id, id, sizeof(s->said_id) - 1) != 0) {
                STRING_COPY(s->said_id, id);
                buffer_done(&s->said);
                buffer_done(&s->result_text);
        }
        buffer_append(&s->said, bytes_head(text, ANSWER_SIZE_MAX + 1 - s->said.size));
}

static void on_tool_use(ClaudeStream *s, Json *block) {
        _cleanup_free_ char *name = text_line(json_get_bytes(block, "name"), TOOL_NAME_SIZE_MAX);
        _cleanup_free_ char *activity = claude_describe_tool_use(block);

        act(s, CLAUDE_TOOL, bytes_from_string(name));
        set_activity(s, activity);
}

static void on_assistant(ClaudeStream *s, Json *line) {
        Json *message = json_get(line, "message"), *content = json_get(message, "content");
        const char *id = strempty(json_get_string(message, "id"));
        /* Claude Code words its own errors as messages from the model. */
        bool speaks = !is_of_subagent(line) && !json_string_is(message, "model", "<synthetic>");

        s->working |= speaks;
        usage_meter_add_message(&s->meter, id, json_get(message, "usage"));

        for (size_t i = 0; i < json_length(content); i++) {
                Json *block = json_at(content, i);

                log_block(s, line, block);
                if (json_string_is(block, "type", "tool_use"))
                        on_tool_use(s, block);
                else if (speaks && json_string_is(block, "type", "text"))
                        on_text(s, id, json_get_bytes(block, "text"));
        }
}

static void on_user(ClaudeStream *s, Json *line) {
        Json *content = json_get(json_get(line, "message"), "content");

        for (size_t i = 0; i < json_length(content); i++)
                if (json_string_is(json_at(content, i), "type", "tool_result"))
                        log_block(s, line, json_at(content, i));
}

/* Only these events have a message's final count of output tokens. */
static void on_stream_event(ClaudeStream *s, Json *line) {
        Json *event = json_get(line, "event"), *message = json_get(event, "message");

        if (json_string_is(event, "type", "message_start")) {
                STRING_COPY(s->streaming_id, strempty(json_get_string(message, "id")));
                usage_meter_add_message(&s->meter, s->streaming_id, json_get(message, "usage"));
                s->working |= !is_of_subagent(line);
                set_activity(s, "Thinking");
        } else if (json_string_is(event, "type", "message_delta"))
                usage_meter_add_message(&s->meter,
                                        json_get_string(line, "api_message_id") ?: s->streaming_id,
                                        json_get(event, "usage"));
}

static void on_denial(ClaudeStream *s, Json *denial) {
        /* The agent was told why, and may well finish without it. */
        if (s->rules.guard && guard_has_denied(s->rules.guard, json_get_string(denial, "tool_use_id")))
                return;

        if (!s->denied_tool)
                s->denied_tool =
                        text_line(bytes_from_string(json_get_string(denial, "tool_name") ?: "a tool"),
                                  TOOL_NAME_SIZE_MAX);
}

static bool refuses_credential(uint64_t status) {
        return status == 401 || status == 403;
}

static void fail_for_credential(ClaudeStream *s, const char *quote) {
        Error verdict;

        (void) error_set(
                &verdict, ERROR_CREDENTIAL_REFUSED,
                "The node has no credential that the model's API accepts. Run `nfltrctl node login` "
                "there. (%s)",
                quote);
        decide(s, &verdict);
}

static void on_api_retry(ClaudeStream *s, Json *line) {
        uint64_t status = json_get_unsigned(line, "error_status");
        _cleanup_free_ char *cause =
                status > 0 ? xasprintf("HTTP %" PRIu64, status) : xstrdup("no response");

        /* Claude Code would go on trying the same credential for three minutes. */
        if (refuses_credential(status)) {
                fail_for_credential(s, cause);
                return;
        }

        _cleanup_free_ char *activity = xasprintf("Retrying the model's API after %s, attempt %" PRIu64,
                                                  cause, json_get_unsigned(line, "attempt"));
        log_remark(s, "%s", activity);
        set_activity(s, activity);
}

static void on_background_tasks(ClaudeStream *s, Json *tasks, usec_t now) {
        s->n_background_agents = 0;
        for (size_t i = 0; i < json_length(tasks); i++)
                s->n_background_agents += json_string_is(json_at(tasks, i), "task_type", "local_agent");
        s->n_background_commands = json_length(tasks) - s->n_background_agents;

        schedule_settling(s, now);
}

static void on_idle(ClaudeStream *s) {
        Error verdict;

        if (s->working && s->skipped_line) {
                (void) error_set(&verdict, ERROR_OUTPUT_TOO_LARGE,
                                 "Claude Code's result was too large to read.");
                s->working = false;
                decide(s, &verdict);
        } else if (s->has_result && !has_background_work(s) && !s->owes_answer &&
                   strv_length(s->steers) == 0)
                settle(s);
}

static void on_system(ClaudeStream *s, Json *line, usec_t now) {
        const char *subtype = strempty(json_get_string(line, "subtype"));

        if (streq(subtype, "init")) {
                s->working = true;
                set_activity(s, "Thinking");
        } else if (streq(subtype, "session_state_changed") && json_string_is(line, "state", "idle"))
                on_idle(s);
        else if (streq(subtype, "background_tasks_changed"))
                on_background_tasks(s, json_get(line, "tasks"), now);
        else if (streq(subtype, "api_retry"))
                on_api_retry(s, line);
        else if (streq(subtype, "permission_denied"))
                on_denial(s, line);
        else if (streq(subtype, "model_fallback"))
                log_remark(s, "the model is unavailable, so Claude Code falls back to %s",
                           json_get_string(line, "fallback_model") ?: "another");
}

static char *quote_failure(Json *result) {
        Json *errors = json_get(result, "errors");
        Bytes text = json_get_bytes(result, "result");

        if (text.size == 0 && json_length(errors) > 0)
                text = bytes_from_string(strempty(json_object_get_string(json_at(errors, 0))));
        if (text.size == 0)
                text = json_get_bytes(result,
                                      json_get(result, "terminal_reason") ? "terminal_reason" : "subtype");
        return text_line(text, QUOTE_SIZE_MAX);
}

static void on_failed_result(ClaudeStream *s, Json *result) {
        _cleanup_free_ char *quote = quote_failure(result);
        uint64_t status = json_get_unsigned(result, "api_error_status");
        Error verdict;

        if (refuses_credential(status) || json_string_is(result, "api_error", "no_credential")) {
                fail_for_credential(s, quote);
                return;
        }

        if (status == 429 || status == 529)
                (void) error_set(&verdict, ERROR_RATE_LIMITED,
                                 "The model's API is limiting or overloaded. Try again later. (%s)", quote);
        else if (s->rules.resumed && startswith(quote, "No conversation found"))
                (void) error_set(&verdict, ERROR_SESSION_LOST, SESSION_LOST_MESSAGE);
        else if (json_string_is(result, "subtype", "error_max_budget_usd"))
                (void) error_set(&verdict, ERROR_BUDGET_EXCEEDED, "The agent reached its budget of %g USD.",
                                 s->rules.max_usd);
        else
                (void) error_set(&verdict, ERROR_HARNESS_FAILED, "Claude Code failed: %s", quote);
        decide(s, &verdict);
}

/* The subtype is "success" for an API error too. */
static bool result_is_good(Json *result) {
        return json_string_is(result, "subtype", "success") && !json_get_bool(result, "is_error") &&
               streq(json_get_string(result, "terminal_reason") ?: "completed", "completed");
}

static void on_result(ClaudeStream *s, Json *result, usec_t now) {
        Json *denials = json_get(result, "permission_denials");
        Json *answered = json_get(result, "user_message_uuids");

        for (size_t i = 0; i < json_length(answered); i++)
                on_consumed(s, json_object_get_string(json_at(answered, i)));

        s->working = s->skipped_line = s->owes_answer = false;
        s->has_result = true;
        usage_meter_add_result(&s->meter, result);
        for (size_t i = 0; i < json_length(denials); i++)
                on_denial(s, json_at(denials, i));

        if (result_is_good(result)) {
                buffer_done(&s->result_text);
                buffer_append(&s->result_text, json_get_bytes(result, "result"));
                schedule_settling(s, now);
        } else
                on_failed_result(s, result);

        if (s->decided)
                dismiss(s);
}

static void dispatch(ClaudeStream *s, Json *line, usec_t now) {
        const char *type = strempty(json_get_string(line, "type"));
        Usage before = claude_stream_usage(s);

        if (streq(type, "assistant"))
                on_assistant(s, line);
        else if (streq(type, "user"))
                on_user(s, line);
        else if (streq(type, "stream_event"))
                on_stream_event(s, line);
        else if (streq(type, "system"))
                on_system(s, line, now);
        else if (streq(type, "result"))
                on_result(s, line, now);
        else if (streq(type, "command_lifecycle") && json_string_is(line, "state", "started"))
                on_consumed(s, json_get_string(line, "command_uuid"));

        Usage after = claude_stream_usage(s);
        if (EXCHANGE(s->activity_changed, false) || after.tokens != before.tokens ||
            after.cost_usd != before.cost_usd)
                act(s, CLAUDE_PROGRESS, bytes_from_string(claude_stream_activity(s)));
        check_budget(s);
}

static Json *parse_line(ClaudeStream *s, Bytes text) {
        _cleanup_buffer_ Buffer repaired = {};
        Json *line = NULL;
        Error error;

        if (!text_is_utf8(text)) {
                text_append_utf8(&repaired, text);
                text = buffer_bytes(&repaired);
        }

        if (text_trim(text).size > 0 && json_parse(text, &line, &error) < 0)
                log_remark(s, "not JSON: %.*s", (int) MIN(text.size, (size_t) QUOTE_SIZE_MAX), text.data);
        return line;
}

static void take_line(ClaudeStream *s, usec_t now) {
        _cleanup_json_ Json *line = parse_line(s, buffer_bytes(&s->reader.line));
        Error verdict;

        if (s->reader.too_large) {
                s->skipped_line = true;
                log_remark(s, "skipped a line of Claude Code's output that was too large to read");
        }

        if (s->rules.guard &&
            guard_see(s->rules.guard, line, buffer_bytes(&s->whole_line), now, &verdict) < 0)
                fail_unguarded(s, &verdict);

        buffer_done(&s->whole_line);
        line_reader_reset(&s->reader);
        dispatch(s, line, now);
}

void claude_stream_feed(ClaudeStream *s, Bytes data, usec_t now) {
        while (data.size > 0) {
                Bytes before = data;
                bool is_complete = line_reader_feed(&s->reader, &data);

                if (s->rules.guard)
                        buffer_append(&s->whole_line,
                                      bytes_head(before, MIN(before.size - data.size,
                                                             GUARD_LINE_SIZE_MAX + 1 - s->whole_line.size)));
                if (is_complete)
                        take_line(s, now);
        }
}

void claude_stream_end(ClaudeStream *s, usec_t now) {
        take_line(s, now);
        if (s->rules.guard)
                guard_close(s->rules.guard);
        if (!s->working && !has_background_work(s))
                settle(s);
}
