#include "agent/claude-stream.h"
#include "base/names.h"
#include "base/proto.h"
#include "unit.h"

#define BASH_RULE(members) "{'tool':'Bash','input_field':'command'," members "}"
#define DENY(rules) "{'pre_tool_use':[" rules "]}"

/* With " for each ', which keeps JSON readable. */
static char *requote(const char *text) {
        char *copy = xstrdup(text);

        for (char *c = copy; (c = strchr(c, '\''));)
                *c = '"';
        return copy;
}

static ToolPolicy *parse(const char *text) {
        _cleanup_free_ char *json = requote(text);
        ToolPolicy *policy = NULL;
        Error error;

        if (tool_policy_parse(bytes_from_string(json), &policy, &error) < 0)
                fail_msg("%s", error.message);
        return policy;
}

static RulingKind rule_on(const char *text, const char *tool, const char *input, bool has_grant) {
        _cleanup_(tool_policy_freep) ToolPolicy *policy = parse(text);
        _cleanup_free_ char *json = requote(input);
        _cleanup_json_ Json *value = NULL;
        Error error;

        assert_int_equal(json_parse(bytes_from_string(json), &value, &error), 0);
        return tool_policy_judge(policy, tool, value, has_grant).kind;
}

#define assert_ruling(policy, tool, input, kind) \
        assert_int_equal(rule_on(policy, tool, input, false), RULING_##kind)
#define assert_command(policy, command, kind) \
        assert_ruling(policy, "Bash", "{'command':'" command "'}", kind)

static void test_mistakes_are_refused_with_place_and_cause(void **state) {
        static const char *const cases[][2] = {
                { "", "Not valid JSON" },
                { "[]", "Expected a JSON object" },
                { "\n{\n 'allow': [,]}", "line 3, column 12" },
                { "{'pre_tool_uses':[]}", "Unknown key \"pre_tool_uses\"" },
                { "{'pre_tool_use':[{'tool':'*'}],\n'pre_tool\\u005fuse':[]}",
                  "line 2, column 1: the object has this key" },
                { "{'allow\\u0000x':[]}", "NUL" },
                { "{'pre_tool_use':null}", "must be a JSON array" },
                { DENY("{'tool':'Read'},{'tool':'Bash','deny_regexp':'x'}"),
                  "Rule 2 of pre_tool_use: Unknown key" },
                { DENY("{'reason':'x'}"), "needs a tool" },
                { DENY("{'tool':'mcp__.*'}"), "no regular expression" },
                { DENY("{'tool':'Bash','input_field':'command'}"), "needs deny_regex" },
                { DENY(BASH_RULE("'deny_regex':'a(b'")), "missing closing parenthesis, at offset 3" },
                { DENY(BASH_RULE("'deny_regex':'\\brm'")), "backspace" },
                { DENY(BASH_RULE("'deny_regex':''")), "empty" },
                { DENY("{'tool':'*','unless_approved':'false'}"), "must be a JSON boolean" },
                { DENY("{'tool':'*','ask_timeout':'5s'}"), "needs \"ask\"" },
                { DENY("{'tool':'*','ask':true,'ask_timeout':'25h'}"), "from 1s to 24h" },
                { "{'allow':[{'tool':'Bash','deny_regex':'rm'}]}", "Rule 1 of allow: Unknown key" },
                { "{'allow':[{'tool':'Bash','allow_regex':'ls'}]}", "needs input_field" },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                _cleanup_free_ char *text = requote(cases[i][0]);
                ToolPolicy *policy = NULL;
                Error error;

                assert_true(tool_policy_parse(bytes_from_string(text), &policy, &error) < 0);
                assert_contains(error.message, cases[i][1]);
        }
}

static void test_deny_pattern_is_found_anywhere(void **state) {
        const char *policy =
                "\xef\xbb\xbf{\r\n'pre_tool_use':[" BASH_RULE("'deny_regex':'^rm.*é$'") "]}\r\n";

        assert_command(policy, "rm é", DENY);
        assert_command(policy, "ls\\nrm \\\\\\n\\u00e9\\nls", DENY);
        assert_command(policy, "\\u0000\\nrm é", DENY);
        assert_command(policy, "firm é", NONE);
        assert_ruling(policy, "Write", "{'command':'rm é'}", NONE);
}

static void test_rule_may_cover_many_tools_and_fields(void **state) {
        assert_ruling(DENY("{'tool':'webfetch | mcp__db__*'}"), "WebFetch", "{}", DENY);
        assert_ruling(DENY("{'tool':'webfetch | mcp__db__*'}"), "mcp__db__drop", "{}", DENY);
        assert_ruling(DENY("{'tool':'webfetch | mcp__db__*'}"), "mcp__dbx__drop", "{}", NONE);
        assert_ruling(DENY("{'tool':'Task'}"), "Agent", "{}", DENY);
        assert_ruling(DENY("{'tool':'*','deny_regex':'key'}"), "X", "{'a':1,'b':[null,{'c':'a key'}]}",
                      DENY);
        assert_ruling(DENY("{'tool':'*','deny_regex':'key'}"), "X", "{'key':['a']}", NONE);
        assert_ruling(DENY("{'tool':'*','input_field':'url','deny_regex':'x'}"), "Read", "{}", NONE);
}

static void test_allow_pattern_must_match_all_and_loses_to_any_other(void **state) {
        const char *policy =
                "{'allow':[" BASH_RULE("'allow_regex':'ls|make.*'") "],'pre_tool_use':[" BASH_RULE(
                        "'deny_regex':'install','ask':true") "," BASH_RULE("'deny_regex':'clean'") "]}";

        assert_command(policy, "make test", ALLOW);
        assert_command(policy, "ls; id", NONE);
        assert_command(policy, "ls\\n", NONE);
        assert_command(policy, "make\\nid", NONE);
        assert_command(policy, "id; make", NONE);
        assert_command(policy, "make install", ASK);
        assert_command(policy, "make install clean", DENY);
}

static void test_grant_lifts_only_the_rules_that_say_so(void **state) {
        const char *policy = DENY(BASH_RULE("'deny_regex':'push','unless_approved':true") "," BASH_RULE(
                "'deny_regex':'force'"));

        assert_command(policy, "push", DENY);
        assert_int_equal(rule_on(policy, "Bash", "{'command':'push'}", true), RULING_NONE);
        assert_int_equal(rule_on(policy, "Bash", "{'command':'push force'}", true), RULING_DENY);
}

static void test_doubt_denies_and_never_allows(void **state) {
        const char *deny = DENY(BASH_RULE("'deny_regex':'(a+)+$'"));
        const char *allow = "{'allow':[" BASH_RULE("'allow_regex':'(a+)+b|.*'") "]}";
        _cleanup_free_ char *wide = xasprintf("{'command':'%0*d!x'}", 200000, 0);

        assert_command(deny, "aaa!", NONE);
        assert_command(deny, "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!", DENY);
        assert_command(allow, "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!", NONE);
        /* This never backtracks, so none of PCRE2's own limits ends it. */
        assert_ruling(DENY(BASH_RULE("'deny_regex':'0+x'")), "Bash", wide, DENY);
        assert_ruling(deny, "Bash", "{'command':['b']}", DENY);
        assert_ruling(deny, "Bash", "{'command':null}", DENY);
        assert_ruling(deny, "Bash", "{'cmd':'b'}", DENY);
        assert_ruling(allow, "Bash", "{'command':5}", NONE);
}

/* A guarded stream, and all that it has done. */
typedef struct Rig {
        Guard *guard;
        ClaudeStream *stream;
        Buffer trace;
        char ask_id[RANDOM_ID_SIZE];
} Rig;

static void on_send(void *userdata, Json *line) {
        buffer_printf(&((Rig *) userdata)->trace, "%s\n", json_format(line));
}

static void on_ready(void *userdata) {
        buffer_printf(&((Rig *) userdata)->trace, "ready\n");
}

static void on_report(void *userdata, const char *summary, const char *detail) {
}

static bool on_ask(void *userdata, const Worker__Ask *ask) {
        Rig *rig = userdata;

        STRING_COPY(rig->ask_id, ask->id);
        buffer_printf(&rig->trace, "ask %s %s\n", ask->tool, ask->input);
        return true;
}

static void on_asked(void *userdata, const char *id, bool approved) {
        buffer_printf(&((Rig *) userdata)->trace, "asked %d\n", approved);
}

static void on_action(const ClaudeAction *action, void *userdata) {
        Rig *rig = userdata;

        if (action->kind == CLAUDE_KILL)
                buffer_printf(&rig->trace, "kill\n");
        if (action->kind == CLAUDE_VERDICT)
                buffer_printf(&rig->trace, "%s\n", action->verdict->message);
}

static void rig_start(Rig *rig, const char *policy) {
        static const GuardActions actions = { on_send, on_ready, on_report, on_ask, on_asked };

        rig->guard = guard_new(parse(policy), false, &actions, rig);
        rig->stream = claude_stream_new((ClaudeRules) { .guard = rig->guard }, on_action, rig);
        guard_start(rig->guard, 0);
}

static void rig_done(Rig *rig) {
        claude_stream_free(rig->stream);
        guard_free(rig->guard);
        buffer_done(&rig->trace);
}

#define RIG(name, policy)                  \
        _cleanup_(rig_done) Rig name = {}; \
        rig_start(&(name), policy)

/* Returns what the line brought about. */
static const char *feed(Rig *rig, const char *text) {
        _cleanup_free_ char *line = requote(text);

        buffer_done(&rig->trace);
        claude_stream_feed(rig->stream, bytes_from_string(line), 0);
        claude_stream_feed(rig->stream, bytes_from_string("\n"), 0);
        return buffer_string(&rig->trace);
}

static const char *call(Rig *rig, const char *input) {
        _cleanup_free_ char *line = xasprintf(
                "{'type':'control_request','request_id':'r','request':{'callback_id':'nfltr-policy','input':"
                "{'tool_name':'Bash','tool_use_id':'t','tool_input':%s}}}",
                input);

        return feed(rig, line);
}

#define ANSWER(members) "{'type':'control_response','response':{'request_id':'nfltr-start'," members "}}"
#define RESULT_OF(id) "{'type':'user','message':{'content':[{'type':'tool_result','tool_use_id':'" id "'}]}}"

static void test_claude_code_that_evades_the_hook_is_killed(void **state) {
        static const char *const cases[][2] = {
                { ANSWER("'subtype':'error'"), "refused" },
                { ANSWER("'subtype':'success','response':{'hooks_applied':false}"), "refused" },
                { "{'type':'system','subtype':'init'}", "does not call" },
                { RESULT_OF("other"), "had not let through" },
                { "{'type':'control_request','request':{'subtype':'can_use_tool'}}", "does not know" },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                RIG(rig, "{}");
                const char *trace = feed(&rig, cases[i][0]);

                assert_non_null(startswith(trace, "kill\n"));
                assert_contains(trace, cases[i][1]);
        }

        RIG(silent, "{}");
        assert_int_equal(claude_stream_advance(silent.stream, 0), GUARD_START_TIMEOUT);
        claude_stream_advance(silent.stream, GUARD_START_TIMEOUT);
        assert_contains(buffer_string(&silent.trace), "kill\nClaude Code did not accept");

        RIG(good, "{}");
        assert_string_equal(feed(&good, ANSWER("'subtype':'success'")), "ready\n");
        assert_int_equal(claude_stream_advance(good.stream, GUARD_START_TIMEOUT), USEC_INFINITY);
        assert_contains(call(&good, "{}"), "\"response\":{}");
        assert_string_equal(feed(&good, RESULT_OF("t")), "");
}

static void test_call_is_judged_whole_or_denied(void **state) {
        RIG(rig, DENY(BASH_RULE("'deny_regex':'rm'")));
        _cleanup_free_ char *clean = xasprintf("{'command':'%*s'}", (int) MIB, "ls");
        _cleanup_free_ char *late = xasprintf("{'command':'%*s'}", (int) MIB, "rm");
        _cleanup_free_ char *huge = xasprintf("{'command':'%*s'}", (int) GUARD_LINE_SIZE_MAX, "ls");
        _cleanup_buffer_ Buffer intricate = {};

        assert_contains(call(&rig, clean), "\"response\":{}");
        assert_contains(call(&rig, late), "denied Bash: rule 1");
        assert_contains(call(&rig, huge), "past 4 MiB");
        assert_contains(call(&rig, "'ls'"), "malformed");
        assert_contains(call(&rig, "{'command':'rm','command\\u0000':'ls'}"), "malformed");

        for (int i = 0; i < 60000; i++)
                buffer_printf(&intricate, "%s", i == 0 ? "{'a':[1" : ",1");
        buffer_printf(&intricate, "]}");
        assert_contains(call(&rig, buffer_string(&intricate)), "kill\nA tool call was too intricate");
        assert_contains(call(&rig, "{'command':'ls'}"), "the turn is over");
}

#define ASK DENY("{'tool':'Bash','ask':true}")

static const char *decide(Rig *rig, const char *id, const char *signature) {
        Worker__Verdict verdict = WORKER__VERDICT__INIT;

        verdict.id = (char *) id;
        verdict.signature = proto_field(bytes_from_string(signature));
        buffer_done(&rig->trace);
        guard_take_verdict(rig->guard, &verdict);
        return buffer_string(&rig->trace);
}

static void test_owner_is_shown_all_of_a_call_or_not_asked(void **state) {
        RIG(rig, ASK);
        int room = (int) (PETITION_SIZE_MAX - strlen("{'a':''}"));
        _cleanup_free_ char *fits = xasprintf("{'a':'%*s'}", room, ""),
                            *more = xasprintf("{'a':'%*s'}", room + 1, "");

        assert_string_equal(call(&rig, "{'command':'ls \\u202e\\u009b é','timeout':5}"),
                            "ask Bash {\"command\":\"ls \\u202e\\u009b é\",\"timeout\":5}\n");
        assert_contains(call(&rig, "{'(working directory)':'/tmp'}"), "malformed");
        assert_non_null(startswith(call(&rig, fits), "ask Bash"));
        assert_contains(call(&rig, more), "cannot be shown more than 16 KiB");
        assert_null(strstr(buffer_string(&rig.trace), "ask Bash"));
}

static void test_pause_ends_once_and_only_an_approval_passes(void **state) {
        RIG(rig, ASK);

        feed(&rig, ANSWER("'subtype':'success'"));
        call(&rig, "{'command':'ls'}");
        assert_string_equal(claude_stream_activity(rig.stream), "Waiting for the owner to approve Bash: ls");
        assert_string_equal(decide(&rig, "another", "signed"), "");
        assert_contains(decide(&rig, rig.ask_id, "signed"), "\"allow\"");
        assert_string_equal(decide(&rig, rig.ask_id, "signed"), "");
        assert_null(guard_activity(rig.guard));

        call(&rig, "{}");
        assert_contains(decide(&rig, rig.ask_id, ""), "\"deny\"");

        call(&rig, "{}");
        assert_contains(feed(&rig, "{'type':'control_cancel_request','request_id':'r'}"), "asked 0");

        call(&rig, "{}");
        assert_int_equal(claude_stream_advance(rig.stream, ASK_WAIT_DEFAULT - 1), 10 * USEC_PER_MINUTE);
        assert_int_equal(claude_stream_advance(rig.stream, ASK_WAIT_DEFAULT), USEC_INFINITY);
        assert_contains(buffer_string(&rig.trace), "did not answer in time");
        assert_string_equal(decide(&rig, rig.ask_id, "signed"), "");
}

static void test_pauses_are_bounded_and_end_with_the_turn(void **state) {
        RIG(rig, ASK);

        for (int i = 0; i < ASKS_PER_TURN_MAX; i++)
                assert_string_equal(call(&rig, "{}"), "ask Bash {}\n");
        assert_contains(call(&rig, "{}"), "too many calls wait");

        claude_stream_stop(rig.stream);
        assert_null(guard_activity(rig.guard));
        assert_string_equal(decide(&rig, rig.ask_id, "signed"), "");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_mistakes_are_refused_with_place_and_cause),
                cmocka_unit_test(test_deny_pattern_is_found_anywhere),
                cmocka_unit_test(test_rule_may_cover_many_tools_and_fields),
                cmocka_unit_test(test_allow_pattern_must_match_all_and_loses_to_any_other),
                cmocka_unit_test(test_grant_lifts_only_the_rules_that_say_so),
                cmocka_unit_test(test_doubt_denies_and_never_allows),
                cmocka_unit_test(test_claude_code_that_evades_the_hook_is_killed),
                cmocka_unit_test(test_call_is_judged_whole_or_denied),
                cmocka_unit_test(test_owner_is_shown_all_of_a_call_or_not_asked),
                cmocka_unit_test(test_pause_ends_once_and_only_an_approval_passes),
                cmocka_unit_test(test_pauses_are_bounded_and_end_with_the_turn),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
