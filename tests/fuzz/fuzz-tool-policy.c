/* The first line is a policy. The rest is what Claude Code writes under it. */

#include "agent/claude-stream.h"
#include "base/text.h"
#include "fuzz.h"

static void on_send(void *userdata, Json *line) {
        assert(!strchr(json_format(line), '\n'));
}

static void on_ready(void *userdata) {
        assert(!*(bool *) userdata);
        *(bool *) userdata = true;
}

static void on_report(void *userdata, const char *summary, const char *detail) {
}

static bool on_ask(void *userdata, const Worker__Ask *ask) {
        assert(strlen(ask->input) <= PETITION_SIZE_MAX && text_is_utf8(bytes_from_string(ask->input)));
        return true;
}

static void on_asked(void *userdata, const char *id, bool approved) {
        assert(!approved);
}

static void on_action(const ClaudeAction *action, void *userdata) {
}

static void judge(const ToolPolicy *policy, Bytes text) {
        _cleanup_json_ Json *input = json_new_object();

        json_set(input, "command", json_new_text(text));

        Ruling plain = tool_policy_judge(policy, "Bash", input, false);
        Ruling granted = tool_policy_judge(policy, "Bash", input, true);

        assert((plain.kind >= RULING_ASK) == (plain.rule > 0 && plain.reason));
        assert(plain.kind != RULING_DENY || plain.yields_to_grant || plain.doubt ||
               granted.kind == RULING_DENY);
}

void fuzz(Bytes input) {
        static const GuardActions actions = { on_send, on_ready, on_report, on_ask, on_asked };
        _cleanup_free_ char *text = fuzz_line(&input);
        bool is_ready = false;
        ToolPolicy *policy;
        Error error;

        if (tool_policy_parse(bytes_from_string(text), &policy, &error) < 0)
                return;
        judge(policy, input);

        _cleanup_(guard_freep) Guard *guard = guard_new(policy, false, &actions, &is_ready);
        _cleanup_(claude_stream_freep) ClaudeStream *stream =
                claude_stream_new((ClaudeRules) { .guard = guard }, on_action, NULL);

        guard_start(guard, 0);
        claude_stream_feed(stream, input, 0);
        claude_stream_advance(stream, USEC_PER_HOUR);
        claude_stream_end(stream, USEC_PER_HOUR);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("{'pre_tool_use':[{'tool':'Bash|mcp__*','input_field':'command','deny_regex':'(?i)^(a+"
                      ")+rm\\\\s',"
                      "'reason':'No.','unless_approved':true}]}\naaarm x");
        fuzz_add_text("{'allow':[{'tool':'Bash','input_field':'command','allow_regex':'make( "
                      "\\\\w+)*'}]}\nmake test");
        fuzz_add_text(
                "{'pre_tool_use':[{'tool':'*','deny_regex':'x','ask':true,'ask_timeout':'5s'}]}\n"
                "{'type':'control_response','response':{'subtype':'success','request_id':'nfltr-start'}}\n"
                "{'type':'control_request','request_id':'1','request':{'callback_id':'nfltr-proof'}}\n"
                "{'type':'control_request','request_id':'2','request':{'callback_id':'nfltr-policy','input':"
                "{'tool_name':'Bash','tool_use_id':'t','tool_input':{'a':['x\\u0000',{'b':1}]}}}}\n"
                "{'type':'user','message':{'content':[{'type':'tool_result','tool_use_id':'t'}]}}\n");
}
