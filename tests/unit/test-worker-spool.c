#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cmocka.h>

#include "agent/turn.h"
#include "base/fs.h"
#include "base/proto.h"

typedef struct Contents {
        Buffer log, answer;
        ErrorCode reason;
} Contents;

static void contents_done(Contents *contents) {
        buffer_done(&contents->log);
        buffer_done(&contents->answer);
}

static Turn turn_make(void) {
        int fd = memfd_create("spool", MFD_CLOEXEC);

        assert_return_code(fcntl(fd, F_SETFL, O_APPEND), errno);
        return (Turn) { .spool = SPOOL_INIT(fd) };
}

/* Ends the turn as if its harness had succeeded, and checks what holds for every spool. */
static Contents turn_complete(Turn *turn) {
        _cleanup_close_ int fd = turn->spool.fd;
        _cleanup_buffer_ Buffer file = {};
        Contents contents = {};

        turn_decide(turn, &(Error) {});
        assert_int_equal(turn_finish(turn), 0);
        assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
        assert_int_equal(read_all(fd, SPOOL_SIZE_MAX, &file), 0);

        for (uint64_t number = 1; file.size > 0; number++) {
                _cleanup_proto_ Worker__Event *event = NULL;

                assert_int_equal(frame_take(&file, EVENT_SIZE_MAX, &worker__event__descriptor, &event), 1);
                assert_int_equal(event->number, number);
                assert_int_equal(event->kind_case == WORKER__EVENT__KIND_OUTCOME, file.size == 0);

                if (event->kind_case == WORKER__EVENT__KIND_OUTCOME)
                        contents.reason = error_from_name(event->outcome->reason);
                if (event->kind_case == WORKER__EVENT__KIND_OUTPUT && event->output->log)
                        buffer_append(&contents.log, proto_bytes(event->output->data));
                if (event->kind_case == WORKER__EVENT__KIND_OUTPUT && event->output->answer)
                        buffer_append(&contents.answer, proto_bytes(event->output->data));
        }
        return contents;
}

static void output_zeros(Turn *turn, size_t size, OutputFlags flags) {
        _cleanup_free_ uint8_t *zeros = new0(uint8_t, size);

        spool_output(&turn->spool, BYTES(zeros, size), flags);
}

static void test_flood_leaves_room_for_the_answer(void **state) {
        _cleanup_free_ char *activity = xasprintf("%*s", ACTIVITY_SIZE_MAX, "");
        Turn turn = turn_make();

        for (size_t i = 0; i < SPOOL_SIZE_MAX / ACTIVITY_SIZE_MAX; i++)
                spool_progress(&turn.spool, activity, (Usage) {});
        for (size_t i = 0; i < ANSWER_SIZE_MAX / 16; i++) {
                output_zeros(&turn, 16, OUTPUT_LOG | OUTPUT_ANSWER);
                output_zeros(&turn, 1, OUTPUT_LOG);
                assert_true(turn.spool.flush_at == USEC_INFINITY);
        }

        _cleanup_(contents_done) Contents contents = turn_complete(&turn);
        assert_int_equal(contents.reason, ERROR_NONE);
        assert_int_equal(contents.answer.size, ANSWER_SIZE_MAX);
        assert_non_null(strstr(buffer_string(&contents.log), "limit"));
}

static void test_long_log_says_where_it_ends(void **state) {
        Turn turn = turn_make();

        output_zeros(&turn, LOG_SIZE_MAX + 1, OUTPUT_LOG);

        _cleanup_(contents_done) Contents contents = turn_complete(&turn);
        assert_int_equal(contents.reason, ERROR_NONE);
        assert_int_equal(contents.log.size, LOG_SIZE_MAX);
        assert_non_null(strstr(buffer_string(&contents.log) + LOG_SIZE_MAX - 40, "limit"));
}

static void test_long_answer_fails_the_turn(void **state) {
        Turn turn = turn_make();

        output_zeros(&turn, ANSWER_SIZE_MAX + 1, OUTPUT_ANSWER);

        _cleanup_(contents_done) Contents contents = turn_complete(&turn);
        assert_int_equal(contents.reason, ERROR_OUTPUT_TOO_LARGE);
        assert_int_equal(contents.answer.size, ANSWER_SIZE_MAX);
}

static void test_short_write_fails_the_turn(void **state) {
        Turn turn = turn_make();
        struct rlimit saved;

        signal(SIGXFSZ, SIG_IGN);
        getrlimit(RLIMIT_FSIZE, &saved);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit) { OUTPUT_SIZE_MAX + KIB, saved.rlim_max });
        output_zeros(&turn, 3 * OUTPUT_SIZE_MAX, OUTPUT_ANSWER);
        setrlimit(RLIMIT_FSIZE, &saved);

        _cleanup_(contents_done) Contents contents = turn_complete(&turn);
        assert_int_equal(contents.reason, ERROR_INTERNAL);
        assert_int_equal(contents.answer.size, OUTPUT_SIZE_MAX);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_flood_leaves_room_for_the_answer),
                cmocka_unit_test(test_long_log_says_where_it_ends),
                cmocka_unit_test(test_long_answer_fails_the_turn),
                cmocka_unit_test(test_short_write_fails_the_turn),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
