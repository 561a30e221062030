#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/claude-stream.h"
#include "base/text.h"

/* Lines are written with ' for ", and have the shapes that Claude Code 2.1.358 prints. */
#define INIT "{'type':'system','subtype':'init'}\n"
#define IDLE "{'type':'system','subtype':'session_state_changed','state':'idle'}\n"
#define TASKS(list) "{'type':'system','subtype':'background_tasks_changed','tasks':[" list "]}\n"
#define RETRY(status) "{'type':'system','subtype':'api_retry','attempt':1,'error_status':" #status "}\n"
#define FIRST_USAGE "'usage':{'input_tokens':100,'cache_read_input_tokens':10,'output_tokens':1}"
#define START(id)                                                                                      \
        "{'type':'stream_event','event':{'type':'message_start','message':{'id':'" id "'," FIRST_USAGE \
        "}}}\n"
#define DELTA "{'type':'stream_event','event':{'type':'message_delta','usage':{'output_tokens':20}}}\n"
#define BLOCK(id, block) \
        "{'type':'assistant','message':{'id':'" id "','content':[" block "]," FIRST_USAGE "}}\n"
#define SAY(id, text) BLOCK(id, "{'type':'text','text':'" text "'}")
#define BASH(id, command) BLOCK(id, "{'type':'tool_use','name':'Bash','input':{'command':'" command "'}}")
#define TOOL_RESULT_START "{'type':'user','message':{'content':[{'type':'tool_result','content':'"
#define TOOL_RESULT_END "'}]}}\n"
#define RESULT(members) "{'subtype':'success'," members ",'type':'result'}\n"
#define SUCCESS(text) RESULT("'terminal_reason':'completed','result':'" text "'")
#define TOTALS(tokens, cost) "'total_cost_usd':" #cost ",'modelUsage':{'m':{'inputTokens':" #tokens "}}"
#define API_ERROR(status) RESULT("'is_error':true,'api_error_status':" #status "," TOTALS(7, 0.5))
#define STARTED(uuid) "{'type':'command_lifecycle','command_uuid':'" uuid "','state':'started'}\n"
#define NEWS(tokens, cost) \
        "'model_usage_since_last_result':{'m':{'inputTokens':" #tokens ",'costUSD':" #cost "}}"

typedef struct Run {
        ClaudeStream *stream;
        Buffer actions, log;
        unsigned count[CLAUDE_DISMISS + 1];
        Error verdict;
} Run;

static void record(const ClaudeAction *action, void *userdata) {
        Run *run = userdata;

        run->count[action->kind]++;
        if (action->kind == CLAUDE_VERDICT)
                run->verdict = *action->verdict;
        if (action->kind == CLAUDE_LOG)
                buffer_append(&run->log, action->text);

        buffer_printf(&run->actions, "\n%d %" PRIu64 " %g %s ", action->kind, action->usage.tokens,
                      action->usage.cost_usd, run->verdict.message);
        buffer_append(&run->actions, action->text);
}

static void run_done(Run *run) {
        claude_stream_free(run->stream);
        buffer_done(&run->actions);
        buffer_done(&run->log);
}

#define RUN(name, ...)                     \
        _cleanup_(run_done) Run name = {}; \
        name.stream = claude_stream_new((ClaudeRules) { __VA_ARGS__ }, record, &name)

static char *requote(const char *lines) {
        char *json = xstrdup(lines);

        for (char *quote = json; (quote = strchr(quote, '\''));)
                *quote = '"';
        return json;
}

static void feed(Run *run, const char *lines) {
        _cleanup_free_ char *json = requote(lines);

        claude_stream_feed(run->stream, bytes_from_string(json), 0);
}

static void feed_repeated(Run *run, const char *piece, size_t size) {
        _cleanup_buffer_ Buffer chunk = {};

        while (chunk.size < 64 * KIB)
                buffer_append(&chunk, bytes_from_string(piece));
        for (size_t fed = 0; fed < size; fed += chunk.size)
                claude_stream_feed(run->stream, buffer_bytes(&chunk), 0);
}

static void assert_verdict(const Run *run, ErrorCode code) {
        assert_int_equal(run->count[CLAUDE_VERDICT], 1);
        assert_string_equal(error_name(run->verdict.code), error_name(code));
}

static void assert_undecided(const Run *run) {
        assert_int_equal(run->count[CLAUDE_VERDICT], 0);
}

static void assert_answer(const Run *run, const char *expected) {
        Bytes answer = claude_stream_answer(run->stream);
        _cleanup_free_ char *text = xstrndup((const char *) answer.data, answer.size);

        assert_string_equal(text, expected);
}

static void test_turn_gives_its_last_message_and_a_readable_log(void **state) {
        RUN(run);

        feed(&run, INIT SAY("1", "Looking.") BASH("1", "ls"));
        feed(&run, TOOL_RESULT_START "a\\nb" TOOL_RESULT_END SAY("2", "Two.") SUCCESS("Two.") IDLE);
        assert_verdict(&run, ERROR_NONE);
        assert_answer(&run, "Two.");
        assert_string_equal(buffer_string(&run.log), "Looking.\n> Bash: ls\n  a\n  b\nTwo.\n");
        assert_int_equal(run.count[CLAUDE_TOOL], 1);
        assert_int_equal(run.count[CLAUDE_DISMISS], 1);
}

static void test_answer_has_every_text_block(void **state) {
        RUN(run);

        feed(&run, SAY("1", "one ") SAY("1", "two") SUCCESS("one ") IDLE);
        assert_answer(&run, "one two");
}

static void test_result_stands_when_the_harness_hangs(void **state) {
        RUN(run);

        feed(&run, SUCCESS("done"));
        assert_int_equal(claude_stream_advance(run.stream, CLAUDE_RESULT_GRACE - 1), CLAUDE_RESULT_GRACE);
        assert_undecided(&run);
        claude_stream_advance(run.stream, CLAUDE_RESULT_GRACE);
        assert_verdict(&run, ERROR_NONE);
        assert_answer(&run, "done");
}

static void test_last_line_needs_no_newline(void **state) {
        RUN(run);

        feed(&run, "{'type':'result','subtype':'success','result':'done'}");
        claude_stream_end(run.stream, 0);
        assert_verdict(&run, ERROR_NONE);
}

static void test_early_result_gives_way_to_the_later_one(void **state) {
        RUN(run);

        feed(&run, TASKS("{'task_type':'local_agent'}") SAY("1", "early") SUCCESS("early"));
        assert_true(claude_stream_advance(run.stream, USEC_PER_DAY) == USEC_INFINITY);
        feed(&run, TASKS("") INIT);
        claude_stream_advance(run.stream, USEC_PER_DAY);
        assert_undecided(&run);

        feed(&run, SAY("2", "late") SUCCESS("late") IDLE);
        assert_verdict(&run, ERROR_NONE);
        assert_answer(&run, "late");
}

static void test_background_command_is_awaited_for_a_time(void **state) {
        RUN(run);

        feed(&run, TASKS("{'task_type':'local_bash'}") SUCCESS("serving") IDLE);
        claude_stream_advance(run.stream, CLAUDE_BACKGROUND_GRACE - 1);
        assert_undecided(&run);
        claude_stream_advance(run.stream, CLAUDE_BACKGROUND_GRACE);
        assert_verdict(&run, ERROR_NONE);
        assert_non_null(strstr(buffer_string(&run.log), "background"));
}

static void test_exit_in_mid_turn_is_no_success(void **state) {
        RUN(run);

        feed(&run, SUCCESS("early") INIT SAY("2", "half"));
        claude_stream_end(run.stream, 0);
        assert_undecided(&run);
        assert_answer(&run, "half");
}

static void test_failures_are_told_apart(void **state) {
        static const struct {
                const char *lines;
                ErrorCode code;
        } cases[] = {
                { API_ERROR(401), ERROR_CREDENTIAL_REFUSED },
                { API_ERROR(403), ERROR_CREDENTIAL_REFUSED },
                { RETRY(401), ERROR_CREDENTIAL_REFUSED },
                { RESULT("'is_error':true,'api_error':'no_credential'"), ERROR_CREDENTIAL_REFUSED },
                { RETRY(429) API_ERROR(429), ERROR_RATE_LIMITED },
                { API_ERROR(529), ERROR_RATE_LIMITED },
                { API_ERROR(500), ERROR_HARNESS_FAILED },
                { RESULT("'terminal_reason':'aborted_tools','result':'x'"), ERROR_HARNESS_FAILED },
                { SUCCESS("") IDLE, ERROR_HARNESS_FAILED },
                { "{'type':'result','subtype':'error_max_budget_usd'}\n", ERROR_BUDGET_EXCEEDED },
                { RETRY(429) SUCCESS("x") IDLE, ERROR_NONE },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                RUN(run);

                feed(&run, cases[i].lines);
                assert_verdict(&run, cases[i].code);
        }
}

static void test_denied_tool_names_the_option_unless_it_is_set(void **state) {
        static const char lines[] = RESULT("'result':'x','permission_denials':[{'tool_name':'Bash'}]") IDLE;
        RUN(strict);
        RUN(open, .allow_all_tools = true);

        feed(&strict, lines);
        assert_verdict(&strict, ERROR_TOOLS_NOT_ALLOWED);
        assert_non_null(strstr(strict.verdict.message, "--allow-all-tools"));
        feed(&open, lines);
        assert_verdict(&open, ERROR_NONE);
}

static void test_each_token_and_cent_counts_once(void **state) {
        RUN(run);

        feed(&run, START("1") SAY("1", "a") SAY("1", "b") DELTA SAY("1", "c"));
        assert_int_equal(claude_stream_usage(run.stream).tokens, 130);
        assert_true(claude_stream_usage(run.stream).cost_unreported);

        feed(&run, RESULT(TOTALS(130, 0.25)) START("2") DELTA);
        assert_int_equal(claude_stream_usage(run.stream).tokens, 260);
        assert_true(claude_stream_usage(run.stream).cost_unreported);

        feed(&run, RESULT(TOTALS(300, 0.5)));
        Usage usage = claude_stream_usage(run.stream);
        assert_int_equal(usage.tokens, 300);
        assert_true(usage.cost_usd == 0.5 && !usage.cost_unreported);
}

static void test_token_budget_interrupts_and_keeps_the_cost(void **state) {
        RUN(run, .max_tokens = 130);

        feed(&run, START("1") DELTA);
        assert_undecided(&run);
        feed(&run, START("2"));
        assert_int_equal(run.count[CLAUDE_INTERRUPT], 1);
        assert_int_equal(run.count[CLAUDE_DISMISS], 0);

        feed(&run, RESULT("'is_error':true," TOTALS(241, 0.5)));
        assert_verdict(&run, ERROR_BUDGET_EXCEEDED);
        assert_int_equal(run.count[CLAUDE_DISMISS], 1);
        assert_true(claude_stream_usage(run.stream).cost_usd == 0.5);
}

static void test_stopped_turn_gets_no_verdict(void **state) {
        RUN(run);

        claude_stream_stop(run.stream);
        feed(&run, SUCCESS("x") IDLE);
        claude_stream_end(run.stream, 0);
        assert_undecided(&run);
        assert_int_equal(run.count[CLAUDE_DISMISS], 1);
}

static void test_huge_tool_result_is_shortened_visibly(void **state) {
        RUN(run);

        feed(&run, TOOL_RESULT_START);
        feed_repeated(&run, "é\\\"\\u20ac\\\\", 100 * MIB);
        feed(&run, TOOL_RESULT_END SUCCESS("done") IDLE);
        assert_verdict(&run, ERROR_NONE);
        assert_true(text_is_utf8(buffer_bytes(&run.log)));
        assert_non_null(strstr(buffer_string(&run.log), "[shortened]"));
}

static void test_huge_answer_stays_past_the_limit(void **state) {
        RUN(run);

        feed(&run, "{'type':'result','subtype':'success','result':'");
        feed_repeated(&run, "x\\n", 2 * ANSWER_SIZE_MAX);
        feed(&run, "'}\n" IDLE);
        assert_int_equal(claude_stream_answer(run.stream).size, ANSWER_SIZE_MAX + 1);
}

static void test_unreadable_result_fails_the_turn(void **state) {
        RUN(run);

        feed(&run, "{'type':'result','errors':[");
        feed_repeated(&run, "{},", 10 * MIB);
        feed(&run, "{}]}\n" IDLE);
        assert_verdict(&run, ERROR_OUTPUT_TOO_LARGE);
}

static void make_random_stream(Buffer *out, unsigned *seed) {
        static const char *const lines[] = {
                INIT,
                IDLE,
                DELTA,
                START("1"),
                START("2"),
                SAY("1", "é\\u20ac\\'"),
                BASH("2", "make"),
                TOOL_RESULT_START "\\\\" TOOL_RESULT_END,
                TASKS(""),
                TASKS("{'task_type':'local_agent'}"),
                RETRY(500),
                SUCCESS("done"),
                API_ERROR(429),
                "null\n",
                "not 'JSON\r\n",
        };

        for (unsigned n = rand_r(seed) % 30 + 1; n > 0; n--) {
                _cleanup_free_ char *line = requote(lines[rand_r(seed) % ELEMENTSOF(lines)]);
                size_t size = strlen(line);

                if (rand_r(seed) % 8 == 0)
                        line[rand_r(seed) % size] = (char) rand_r(seed);
                buffer_append(out, BYTES(line, size));
        }
}

static void test_any_split_gives_the_same_actions(void **state) {
        for (unsigned round = 0; round < 2000; round++) {
                _cleanup_buffer_ Buffer input = {};
                unsigned seed = round;
                RUN(whole, .max_tokens = round % 400);
                RUN(split, .max_tokens = round % 400);

                make_random_stream(&input, &seed);
                claude_stream_feed(whole.stream, buffer_bytes(&input), 0);
                for (Bytes rest = buffer_bytes(&input); rest.size > 0;) {
                        Bytes piece = bytes_head(rest, rand_r(&seed) % (round % 100 + 2));

                        claude_stream_feed(split.stream, piece, 0);
                        rest = bytes_skip(rest, piece.size);
                }
                claude_stream_end(whole.stream, 0);
                claude_stream_end(split.stream, 0);

                buffer_append(&whole.actions, claude_stream_answer(whole.stream));
                buffer_append(&split.actions, claude_stream_answer(split.stream));
                if (whole.actions.size != split.actions.size ||
                    memcmp(buffer_string(&whole.actions), buffer_string(&split.actions),
                           whole.actions.size) != 0)
                        fail_msg("The actions differ for seed %u.", round);
                assert_in_range(whole.count[CLAUDE_VERDICT], 0, 1);
        }
}

static void test_turn_stays_open_until_a_steer_is_answered(void **state) {
        RUN(run);

        claude_stream_steer(run.stream, "id", "u", 0);
        feed(&run, INIT SUCCESS("first") IDLE);
        claude_stream_advance(run.stream, CLAUDE_RESULT_GRACE);
        assert_int_equal(run.count[CLAUDE_STEERED], 0);

        feed(&run, STARTED("u") IDLE);
        claude_stream_advance(run.stream, USEC_PER_HOUR);
        assert_undecided(&run);

        feed(&run, RESULT("'result':'second','user_message_uuids':['u']") IDLE);
        assert_verdict(&run, ERROR_NONE);
        assert_answer(&run, "second");
        assert_int_equal(run.count[CLAUDE_STEERED], 1);
}

static void test_steer_that_is_not_taken_up_in_time_is_left_for_the_next_turn(void **state) {
        RUN(run);

        feed(&run, SUCCESS("first"));
        claude_stream_steer(run.stream, "id", "u", 0);
        claude_stream_advance(run.stream, CLAUDE_STEER_GRACE);
        feed(&run, STARTED("u"));
        assert_verdict(&run, ERROR_NONE);
        assert_int_equal(run.count[CLAUDE_STEERED], 0);
}

static void test_resumed_turn_counts_only_its_own_usage(void **state) {
        RUN(run, .resumed = true, .max_tokens = 100, .max_usd = 1);

        feed(&run,
             RESULT(TOTALS(1010, 9.25) "," NEWS(10, 0.25)) RESULT(TOTALS(1030, 9.75) "," NEWS(20, 0.5)));
        assert_undecided(&run);
        assert_int_equal(claude_stream_usage(run.stream).tokens, 30);
        assert_true(claude_stream_usage(run.stream).cost_usd == 0.75);
        assert_false(claude_stream_usage(run.stream).cost_unreported);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_turn_gives_its_last_message_and_a_readable_log),
                cmocka_unit_test(test_answer_has_every_text_block),
                cmocka_unit_test(test_result_stands_when_the_harness_hangs),
                cmocka_unit_test(test_last_line_needs_no_newline),
                cmocka_unit_test(test_early_result_gives_way_to_the_later_one),
                cmocka_unit_test(test_background_command_is_awaited_for_a_time),
                cmocka_unit_test(test_exit_in_mid_turn_is_no_success),
                cmocka_unit_test(test_failures_are_told_apart),
                cmocka_unit_test(test_denied_tool_names_the_option_unless_it_is_set),
                cmocka_unit_test(test_each_token_and_cent_counts_once),
                cmocka_unit_test(test_token_budget_interrupts_and_keeps_the_cost),
                cmocka_unit_test(test_stopped_turn_gets_no_verdict),
                cmocka_unit_test(test_huge_tool_result_is_shortened_visibly),
                cmocka_unit_test(test_huge_answer_stays_past_the_limit),
                cmocka_unit_test(test_unreadable_result_fails_the_turn),
                cmocka_unit_test(test_any_split_gives_the_same_actions),
                cmocka_unit_test(test_turn_stays_open_until_a_steer_is_answered),
                cmocka_unit_test(test_steer_that_is_not_taken_up_in_time_is_left_for_the_next_turn),
                cmocka_unit_test(test_resumed_turn_counts_only_its_own_usage),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
