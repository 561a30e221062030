#include <stdio.h>

#include "agent/claude-guard.h"
#include "agent/claude-log.h"
#include "base/names.h"
#include "base/text.h"

#define START_ID "nfltr-start"
#define TOOL_HOOK "nfltr-policy"
/* Claude Code can accept hooks and then call none. This one comes before the model's first word. */
#define PROOF_HOOK "nfltr-proof"

#define CALLS_MAX 10000
#define ID_SIZE_MAX 200

#define WAITING "Waiting for the owner to approve "
#define DIRECTORY_KEY "(working directory)"
#define DENIED "denied"
#define PASSED "passed"

/* A call of the hook that has yet to be answered. */
typedef struct Call {
        char request_id[ID_SIZE_MAX + 1], tool_use_id[ID_SIZE_MAX + 1], tool[ASKED_TOOL_SIZE_MAX + 1];
} Call;

/* A call that waits for the owner. */
typedef struct Pause {
        Call call;
        char id[RANDOM_ID_SIZE], activity[ACTIVITY_SIZE_MAX + 1];
        const char *reason;
        usec_t deadline;
} Pause;

struct Guard {
        ToolPolicy *policy;
        bool has_grant;
        const GuardActions *actions;
        void *userdata;

        usec_t start_by;
        /* Where the turn began. */
        char *directory;
        bool is_accepted, is_proven, is_closed;
        /* TOOL_USE_ID=DENIED or TOOL_USE_ID=PASSED, of the first CALLS_MAX calls. */
        char **calls;
        size_t n_calls;
        /* Oldest first. */
        Pause pauses[ASKS_PER_TURN_MAX];
        size_t n_pauses;
};

Guard *guard_new(ToolPolicy *policy, bool has_grant, const GuardActions *actions, void *userdata) {
        Guard *g = new0(Guard, 1);

        *g = (Guard) { policy, has_grant, actions, userdata, USEC_INFINITY };
        return g;
}

Guard *guard_free(Guard *g) {
        if (!g)
                return NULL;

        tool_policy_free(g->policy);
        free(g->directory);
        strv_free(g->calls);
        return mfree(g);
}

static void add_hook(Json *hooks, const char *event, const char *id) {
        Json *hook = json_append(json_set(hooks, event, json_new_array()), json_new_object());

        json_set(hook, "hookCallbackIds", json_new_strings((char *[]) { (char *) id, NULL }));
        json_set_unsigned(hook, "timeout", (ASK_WAIT_MAX + USEC_PER_HOUR) / USEC_PER_SEC);
}

void guard_start(Guard *g, usec_t now) {
        _cleanup_json_ Json *line = json_new_object();

        json_set_string(line, "type", "control_request");
        json_set_string(line, "request_id", START_ID);

        Json *request = json_set(line, "request", json_new_object());
        Json *hooks = json_set(request, "hooks", json_new_object());

        json_set_string(request, "subtype", "initialize");
        add_hook(hooks, "PreToolUse", TOOL_HOOK);
        add_hook(hooks, "UserPromptSubmit", PROOF_HOOK);

        g->start_by = now + GUARD_START_TIMEOUT;
        g->actions->send(g->userdata, line);
}

static int fail(Error *error, const char *what) {
        return error_set(error, ERROR_HARNESS_FAILED,
                         "Claude Code %s, so the node's tool policy cannot be enforced. Update Claude Code, "
                         "and see that nothing on the node turns its hooks off, as CLAUDE_CODE_SIMPLE does.",
                         what);
}

/* With no @decision, Claude Code goes on as if there were no hook. */
static void reply(Guard *g, const char *request_id, const char *decision, const char *reason) {
        _cleanup_json_ Json *line = json_new_object();

        json_set_string(line, "type", "control_response");

        Json *response = json_set(line, "response", json_new_object());
        Json *answer = json_set(response, "response", json_new_object());

        json_set_string(response, "subtype", "success");
        json_set_string(response, "request_id", request_id);
        if (decision) {
                Json *output = json_set(answer, "hookSpecificOutput", json_new_object());

                json_set_string(output, "hookEventName", "PreToolUse");
                json_set_string(output, "permissionDecision", decision);
                json_set_string(output, "permissionDecisionReason", reason);
        }
        g->actions->send(g->userdata, line);
}

static void remember(Guard *g, const Call *call, const char *fate) {
        if (++g->n_calls <= CALLS_MAX)
                strv_take(&g->calls, xasprintf("%s=%s", call->tool_use_id, fate));
}

static void pass(Guard *g, const Call *call, bool allows) {
        remember(g, call, PASSED);
        reply(g, call->request_id, allows ? "allow" : NULL, "The node's tool policy allows it.");
}

/* @cause ends a sentence, and holds nothing of the task. */
static void deny(Guard *g, const Call *call, const char *cause, const char *detail) {
        _cleanup_free_ char *summary = xasprintf("The tool policy denied %s: %s.", call->tool, cause);
        _cleanup_free_ char *message = xasprintf("%s%s%s Do not work around this; say so in your answer.",
                                                 summary, isempty(detail) ? "" : " ", detail);

        remember(g, call, DENIED);
        g->actions->report(g->userdata, summary, detail);
        reply(g, call->request_id, "deny", message);
}

static void deny_by_rule(Guard *g, const Call *call, const Ruling *ruling) {
        _cleanup_free_ char *cause = xasprintf("rule %zu", ruling->rule);
        _cleanup_free_ char *detail = xasprintf(
                "%s%s%s%s", ruling->reason, ruling->doubt ? " " : "", strempty(ruling->doubt),
                ruling->yields_to_grant ? " The rule is lifted in a turn that the owner has approved." : "");

        deny(g, call, cause, detail);
}

static void report(Guard *g, const char *what, const Call *call, const char *detail) {
        _cleanup_free_ char *summary = xasprintf("%s %s.", what, call->tool);

        g->actions->report(g->userdata, summary, detail);
}

static void begin_pause(Guard *g, const Call *call, Json *input, const char *directory, const Ruling *ruling,
                        usec_t now) {
        if (json_object_object_get_ex(input, DIRECTORY_KEY, NULL))
                return deny(g, call, "the call is malformed", "");
        /* An earlier cd changes what a command does. In the input, it is both shown and signed. */
        if (directory && !streq(directory, strempty(g->directory)))
                json_set_string(input, DIRECTORY_KEY, directory);

        /* Escaped so that no character can hide from the owner. */
        _cleanup_free_ char *shown = json_format_for_bus(input);
        Worker__Ask ask = WORKER__ASK__INIT;

        if (strlen(shown) > PETITION_SIZE_MAX)
                return deny(g, call, "it needs the owner, who cannot be shown more than 16 KiB",
                            ruling->reason);
        if (g->n_pauses == ASKS_PER_TURN_MAX)
                return deny(g, call, "too many calls wait for the owner already", ruling->reason);

        _cleanup_free_ char *subject =
                claude_describe_call(call->tool, input, ACTIVITY_SIZE_MAX - strlen(WAITING));
        Pause *pause = &g->pauses[g->n_pauses++];

        *pause = (Pause) { *call, .reason = ruling->reason, .deadline = now + ruling->wait };
        random_id_make(pause->id);
        snprintf(pause->activity, sizeof(pause->activity), WAITING "%s", subject);

        ask.id = pause->id;
        ask.tool = pause->call.tool;
        ask.input = shown;
        ask.reason = (char *) ruling->reason;
        ask.wait_usec = ruling->wait;
        if (g->actions->ask(g->userdata, &ask))
                return report(g, "Asking the owner about", call, ruling->reason);

        g->n_pauses--;
        deny(g, call, "the turn has too much output to ask the owner", ruling->reason);
}

/* With no @cause, the owner has approved. */
static void end_pause(Guard *g, size_t i, const char *cause, const char *detail) {
        Pause pause = g->pauses[i];

        memmove(&g->pauses[i], &g->pauses[i + 1], (--g->n_pauses - i) * sizeof(Pause));
        g->actions->asked(g->userdata, pause.id, !cause);
        if (cause)
                return deny(g, &pause.call, cause, isempty(detail) ? pause.reason : detail);

        report(g, "The owner approved", &pause.call, "");
        pass(g, &pause.call, true);
}

void guard_take_verdict(Guard *g, const Worker__Verdict *verdict) {
        for (size_t i = 0; i < g->n_pauses; i++)
                if (streq(g->pauses[i].id, verdict->id))
                        return end_pause(g, i,
                                         verdict->signature.len > 0 ? NULL : "the owner did not approve it",
                                         verdict->comment);
}

static void on_cancel(Guard *g, const char *request_id) {
        for (size_t i = 0; i < g->n_pauses; i++)
                if (streq(g->pauses[i].call.request_id, strempty(request_id)))
                        return end_pause(g, i, "Claude Code no longer wants it", NULL);
}

static void judge(Guard *g, const Call *call, Bytes whole, usec_t now) {
        _cleanup_json_ Json *line = NULL;
        Error ignored;

        if (g->is_closed)
                return deny(g, call, "the turn is over", "");
        if (whole.size > GUARD_LINE_SIZE_MAX)
                return deny(g, call, "its input is past 4 MiB", "");

        (void) json_parse_exact(whole, &line, &ignored);

        Json *hook = json_get(json_get(line, "request"), "input");
        Json *input = json_get_typed(hook, "tool_input", json_type_object);

        if (!input || isempty(call->tool) || !json_string_is(hook, "tool_name", call->tool))
                return deny(g, call, "the call is malformed", "");

        Ruling ruling = tool_policy_judge(g->policy, call->tool, input, g->has_grant);

        if (ruling.kind == RULING_DENY)
                deny_by_rule(g, call, &ruling);
        else if (ruling.kind == RULING_ASK)
                begin_pause(g, call, input, json_get_string(hook, "cwd"), &ruling, now);
        else
                pass(g, call, ruling.kind == RULING_ALLOW);
}

static int on_request(Guard *g, Json *line, Bytes whole, usec_t now, Error *error) {
        Json *request = json_get(line, "request"), *hook = json_get(request, "input");
        Call call;

        STRING_COPY(call.request_id, strempty(json_get_string(line, "request_id")));
        STRING_COPY(call.tool_use_id, strempty(json_get_string(hook, "tool_use_id")));
        STRING_COPY(call.tool, strempty(json_get_string(hook, "tool_name")));

        if (json_string_is(request, "callback_id", TOOL_HOOK))
                judge(g, &call, whole, now);
        else if (json_string_is(request, "callback_id", PROOF_HOOK)) {
                if (!EXCHANGE(g->is_proven, true))
                        g->directory = xstrdup(strempty(json_get_string(hook, "cwd")));
                reply(g, call.request_id, NULL, NULL);
        } else
                return fail(error, "made a request that nfltr does not know");
        return 0;
}

static int on_response(Guard *g, Json *response, Error *error) {
        Json *applied = json_get(json_get(response, "response"), "hooks_applied");

        if (g->is_accepted || !json_string_is(response, "request_id", START_ID))
                return 0;
        if (!json_string_is(response, "subtype", "success") ||
            (applied && !json_object_get_boolean(applied)))
                return fail(error, "refused nfltr's hook");

        g->is_accepted = true;
        g->start_by = USEC_INFINITY;
        g->actions->ready(g->userdata);
        return 0;
}

static const char *fate_of(const Guard *g, const char *tool_use_id) {
        return strempty(strv_lookup(g->calls, strempty(tool_use_id)));
}

/* Too late for that call, but not for the next. */
static int check_results(const Guard *g, Json *content, Error *error) {
        for (size_t i = 0; i < json_length(content) && g->n_calls <= CALLS_MAX; i++) {
                Json *block = json_at(content, i);

                if (json_string_is(block, "type", "tool_result") && !json_get_bool(block, "is_error") &&
                    !streq(fate_of(g, json_get_string(block, "tool_use_id")), PASSED))
                        return fail(error, "ran a tool that nfltr had not let through");
        }
        return 0;
}

static bool starts_work(Json *line) {
        return json_string_is(line, "type", "assistant") || json_string_is(line, "type", "stream_event") ||
               (json_string_is(line, "type", "system") && json_string_is(line, "subtype", "init"));
}

int guard_see(Guard *g, Json *line, Bytes whole, usec_t now, Error *error) {
        static const char request_start[] = "{\"type\":\"control_request\"";

        /* With no id to answer to, the call would wait for a day. */
        if (!line && whole.size >= strlen(request_start) &&
            memcmp(whole.data, request_start, strlen(request_start)) == 0)
                return error_set(error, ERROR_HARNESS_FAILED,
                                 "A tool call was too intricate for the node's tool policy to read, and did "
                                 "not run.");

        if (json_string_is(line, "type", "control_cancel_request"))
                on_cancel(g, json_get_string(line, "request_id"));
        if (json_string_is(line, "type", "control_request"))
                return on_request(g, line, whole, now, error);
        if (json_string_is(line, "type", "control_response"))
                return on_response(g, json_get(line, "response"), error);
        if (json_string_is(line, "type", "user"))
                return check_results(g, json_get(json_get(line, "message"), "content"), error);
        return starts_work(line) && !g->is_proven ? fail(error, "does not call nfltr's hook") : 0;
}

int guard_advance(Guard *g, usec_t now, usec_t *next, Error *error) {
        if (now >= g->start_by)
                return fail(error, "did not accept nfltr's hook within a minute");

        for (size_t i = g->n_pauses; i-- > 0;)
                if (now >= g->pauses[i].deadline)
                        end_pause(g, i, "the owner did not answer in time", NULL);
                else
                        *next = MIN(*next, g->pauses[i].deadline);

        *next = MIN(*next, g->start_by);
        return 0;
}

void guard_close(Guard *g) {
        g->is_closed = true;
        g->start_by = USEC_INFINITY;
        while (g->n_pauses > 0)
                end_pause(g, 0, "the turn is over", NULL);
}

const char *guard_activity(const Guard *g) {
        return g->n_pauses > 0 ? g->pauses[0].activity : NULL;
}

bool guard_has_denied(const Guard *g, const char *tool_use_id) {
        return streq(fate_of(g, tool_use_id), DENIED);
}
