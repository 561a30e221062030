/* The gate, over a real database in memory and a real loop. */

#include "base/gate.h"
#include "unit.h"

static struct {
        sd_event *event;
        Database *db;
        Gate *gate;
        /* A letter for each release, in upper case if it came with an error, and "|" for a rollback. */
        Buffer story;
        ErrorCode last_code;
} rig;

static uint64_t count_rows(void) {
        DB_FOREACH(row, rig.db, "SELECT count(*) FROM t")
                return row_int(&row, 0);
        return UINT64_MAX;
}

static void write_row(size_t size) {
        DB_WRITE(rig.db, "INSERT INTO t VALUES (zeroblob(?))", DB_INT(size));
}

static void release(void *payload, const Error *error) {
        assert_false(database_is_dirty(rig.db) && !error);
        buffer_printf(&rig.story, "%c", *(const char *) payload - (error ? 'a' - 'A' : 0));
        rig.last_code = error ? error->code : ERROR_NONE;
}

static void hold(const char *letter) {
        gate_hold(rig.gate, release, (void *) letter);
}

static void on_rollback(void *userdata) {
        buffer_printf(&rig.story, "|");
}

static void run_until(const char *story) {
        while (rig.story.size < strlen(story))
                assert_true(sd_event_run(rig.event, 30 * USEC_PER_SEC) > 0);
        assert_string_equal(buffer_string(&rig.story), story);
}

static int set_up(void **state) {
        static const char *const migrations[] = { "CREATE TABLE t (a BLOB); PRAGMA max_page_count = 8",
                                                  NULL };
        Error error;

        if (sd_event_new(&rig.event) < 0 || database_open(":memory:", migrations, &rig.db, &error) < 0)
                return -1;
        rig.gate = gate_new(rig.event, rig.db, on_rollback, NULL);
        return 0;
}

static int tear_down(void **state) {
        gate_free(rig.gate);
        database_free(rig.db);
        sd_event_unref(rig.event);
        buffer_done(&rig.story);
        return 0;
}

static void what_is_held_is_released_after_the_commit_and_in_order(void **state) {
        write_row(1);
        gate_hold_lazily(rig.gate, release, "a");
        assert_int_equal(sd_event_run(rig.event, 0), 0);

        hold("b");
        write_row(1);
        hold("c");
        assert_int_equal(rig.story.size, 0);
        run_until("abc");
        database_rollback(rig.db);
        assert_int_equal(count_rows(), 2);
}

static void write_and_hold(void *payload, const Error *error) {
        release(payload, error);
        write_row(1);
        hold("b");
}

static void what_a_release_holds_waits_for_the_next_commit(void **state) {
        gate_hold(rig.gate, write_and_hold, "a");
        assert_null(gate_flush(rig.gate));
        assert_string_equal(buffer_string(&rig.story), "a");
        run_until("ab");
}

static void a_full_disk_loses_the_whole_transaction_and_no_other(void **state) {
        write_row(1);
        hold("a");
        write_row(MIB);
        write_row(1);
        hold("b");
        run_until("AB|");
        assert_code(rig.last_code, ERROR_STORAGE_FULL);
        assert_int_equal(count_rows(), 0);

        write_row(1);
        hold("c");
        run_until("AB|c");
        assert_int_equal(count_rows(), 1);
}

static void a_full_disk_is_not_tried_again_at_once(void **state) {
        usec_t start = clock_now(CLOCK_BOOTTIME);

        write_row(MIB);
        hold("a");
        run_until("A|");
        write_row(MIB);
        hold("b");
        run_until("A|B|");
        assert_true(clock_now(CLOCK_BOOTTIME) - start >= 500 * USEC_PER_MSEC);
}

static void nothing_passes_after_a_failed_read(void **state) {
        int status;

        hold("a");
        DB_FOREACH(row, rig.db, "SELECT * FROM missing")
                fail();
        database_rollback(rig.db);
        assert_non_null(gate_flush(rig.gate));
        hold("b");
        assert_non_null(gate_flush(rig.gate));

        assert_string_equal(buffer_string(&rig.story), "AB");
        assert_false(error_info(rig.last_code)->flags & RETRY_SAFE);
        assert_true(sd_event_get_exit_code(rig.event, &status) >= 0 && status < 0);
}

static int keep_busy(sd_event_source *source, usec_t now, void *userdata) {
        timer_arm(rig.event, userdata, 0, keep_busy, userdata);
        usleep(1000);
        return 0;
}

/* Each round takes a millisecond or more, so a slow machine only needs fewer. */
static void assert_released_in_a_busy_loop(const char *story) {
        sd_event_source *busy = NULL;

        (void) keep_busy(NULL, 0, &busy);
        for (int i = 0; i < 200 && rig.story.size == 0; i++)
                assert_true(sd_event_run(rig.event, USEC_PER_SEC) > 0);
        sd_event_source_disable_unref(busy);
        assert_string_equal(buffer_string(&rig.story), story);
}

static void a_loop_that_is_never_idle_commits_soon_for_a_lone_reply(void **state) {
        write_row(1);
        hold("a");
        assert_released_in_a_busy_loop("a");
}

static void megabytes_that_nothing_waits_for_are_committed_soon(void **state) {
        _cleanup_free_ uint8_t *data = new0(uint8_t, MIB);

        gate_hold_lazily(rig.gate, release, "a");
        for (int i = 0; i < 4; i++)
                DB_WRITE(rig.db, "INSERT INTO t VALUES (length(?))", DB_BLOB(BYTES(data, MIB)));
        assert_released_in_a_busy_loop("a");
}

static void release_and_use_the_loop(void *payload, const Error *error) {
        assert_true(sd_event_add_defer(rig.event, NULL, NULL, NULL) >= 0);
        release(payload, error);
}

static void what_is_held_at_a_stop_can_still_use_the_loop(void **state) {
        write_row(1);
        gate_hold(rig.gate, release_and_use_the_loop, "a");
        assert_true(sd_event_exit(rig.event, 0) >= 0);
        assert_int_equal(sd_event_loop(rig.event), 0);
        assert_string_equal(buffer_string(&rig.story), "a");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(what_is_held_is_released_after_the_commit_and_in_order),
                TEST(what_a_release_holds_waits_for_the_next_commit),
                TEST(a_full_disk_loses_the_whole_transaction_and_no_other),
                TEST(a_full_disk_is_not_tried_again_at_once),
                TEST(what_is_held_at_a_stop_can_still_use_the_loop),
                TEST(a_loop_that_is_never_idle_commits_soon_for_a_lone_reply),
                TEST(megabytes_that_nothing_waits_for_are_committed_soon),
                TEST(nothing_passes_after_a_failed_read),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
