#include "agent/claude-stream.h"
#include "fuzz.h"

typedef struct Trace {
        Buffer actions;
        unsigned n_verdicts;
} Trace;

static void on_action(const ClaudeAction *action, void *userdata) {
        Trace *trace = userdata;

        trace->n_verdicts += action->kind == CLAUDE_VERDICT;
        buffer_printf(&trace->actions, "%d:", action->kind);
        buffer_append(&trace->actions, action->text);
}

static Buffer follow(Bytes input, size_t piece_size) {
        Trace trace = {};
        _cleanup_(claude_stream_freep) ClaudeStream *stream =
                claude_stream_new((ClaudeRules) { .max_tokens = 1000, .max_usd = 1 }, on_action, &trace);

        for (; input.size > 0; input = bytes_skip(input, MIN(input.size, piece_size)))
                claude_stream_feed(stream, bytes_head(input, piece_size), 0);
        claude_stream_advance(stream, USEC_PER_HOUR);
        claude_stream_end(stream, USEC_PER_HOUR);
        buffer_append(&trace.actions, claude_stream_answer(stream));
        assert(trace.n_verdicts <= 1);
        return trace.actions;
}

void fuzz(Bytes input) {
        _cleanup_buffer_ Buffer whole = follow(input, SIZE_MAX), split = follow(input, 3);

        assert(whole.size == split.size &&
               memcmp(buffer_string(&whole), buffer_string(&split), whole.size) == 0);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("{'type':'assistant','message':{'id':'m','usage':{'input_tokens':9},'content':["
                      "{'type':'text','text':'\\u00e9'},{'type':'tool_use','name':'Bash','input':{'command':"
                      "'ls'}}]}}\n"
                      "{'type':'user','message':{'content':[{'type':'tool_result','content':'x'}]}}\n");
        fuzz_add_text(
                "{'type':'stream_event','event':{'type':'message_start','message':{'id':'m'}}}\n"
                "{'type':'stream_event','event':{'type':'message_delta','usage':{'output_tokens':999}}}\n");
        fuzz_add_text("{'type':'system','subtype':'background_tasks_changed','tasks':[{}]}\n"
                      "{'type':'system','subtype':'api_retry','attempt':1,'error_status':401}\n");
        fuzz_add_text("{'type':'result','subtype':'success','terminal_reason':'completed','result':'done',"
                      "'total_cost_usd':0.5,'modelUsage':{'m':{'inputTokens':7}}}\n"
                      "{'type':'system','subtype':'session_state_changed','state':'idle'}\n");
}
