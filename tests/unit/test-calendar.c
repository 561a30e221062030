#include "hub/calendar.h"
#include "unit.h"

static time_t utc(const char *text) {
        struct tm tm = {};

        assert_non_null(strptime(text, "%F %R", &tm));
        return timegm(&tm);
}

/* All times are in UTC. The list ends with NULL, or with "" if nothing more comes. */
static void assert_runs(const char *text, const char *after, const char *const *expected) {
        time_t time = utc(after);
        Calendar calendar;
        Error error;

        if (calendar_parse(text, &calendar, &error) < 0)
                fail_msg("%s: %s", text, error.message);

        for (; *expected; expected++) {
                char shown[32] = "";
                struct tm tm;

                if ((time = calendar_next(&calendar, time)) > 0)
                        (void) strftime(shown, sizeof(shown), "%F %R", gmtime_r(&time, &tm));
                assert_string_equal(shown, *expected);
        }
}

#define RUNS(text, after, ...) assert_runs(text, after, (const char *[]) { __VA_ARGS__, NULL })

static void a_time_of_day_follows_daylight_saving(void **state) {
        RUNS("09:00 Europe/Berlin", "2030-03-29 12:00", "2030-03-30 08:00", "2030-03-31 07:00");
        RUNS("09:00 America/New_York", "2030-11-01 14:00", "2030-11-02 13:00", "2030-11-03 14:00");
        RUNS("09:00 Australia/Lord_Howe", "2030-10-04 12:00", "2030-10-04 22:30", "2030-10-05 22:00");
}

static void a_time_that_the_clocks_skip_or_repeat_comes_once(void **state) {
        RUNS("02:30 Europe/Berlin", "2030-03-29 12:00", "2030-03-30 01:30", "2030-03-31 01:30",
             "2030-04-01 00:30");
        RUNS("02:30 Europe/Berlin", "2030-10-26 12:00", "2030-10-27 00:30", "2030-10-28 01:30");
        /* Asked in the repeated hour, after the first. */
        RUNS("02:30 Europe/Berlin", "2030-10-27 01:10", "2030-10-28 01:30");
        RUNS("02,03:30 Europe/Berlin", "2030-03-30 12:00", "2030-03-31 01:30", "2030-04-01 00:30");
}

static void daily_is_at_midnight_or_at_the_time_that_follows(void **state) {
        RUNS("daily UTC", "2030-03-01 08:00", "2030-03-02 00:00", "2030-03-03 00:00");
        RUNS("daily 09:00 UTC", "2030-03-01 08:00", "2030-03-01 09:00", "2030-03-02 09:00");
}

static void what_comes_every_hour_keeps_its_pace(void **state) {
        RUNS("*:0/30 Europe/Berlin", "2030-10-27 00:10", "2030-10-27 00:30", "2030-10-27 01:00",
             "2030-10-27 01:30", "2030-10-27 02:00");
        RUNS("hourly Europe/Berlin", "2030-03-30 23:10", "2030-03-31 00:00", "2030-03-31 01:00",
             "2030-03-31 02:00");
}

static void dates_that_are_rare_or_never_come(void **state) {
        RUNS("*-02-29 UTC", "2096-03-01 00:00", "2104-02-29 00:00");
        RUNS("Fri *-*-13 utc", "2030-01-01 00:00", "2030-09-13 00:00", "2030-12-13 00:00");
        RUNS("*-02-30 UTC", "2030-01-01 00:00", "");
        RUNS("2030-01-31 18:00 UTC", "2030-01-01 00:00", "2030-01-31 18:00", "");
}

static void it_is_read_as_people_type_it(void **state) {
        RUNS("\xef\xbb\xbf  mon..FRI \t 9:05  UTC\r\n", "2030-01-04 12:00", "2030-01-07 09:05");
        RUNS("Saturday,Sun 9:00 UTC", "2030-01-01 00:00", "2030-01-05 09:00", "2030-01-06 09:00");
        RUNS("2030-01-31T18:00 UTC", "2030-01-01 00:00", "2030-01-31 18:00");
        RUNS("Daily UTC", "2030-01-01 00:00", "2030-01-02 00:00");
}

static void a_mistake_is_named(void **state) {
        static const char *const cases[][2] = {
                { "0 9 * * 1", "not a cron line" },
                { "*/5 * * * *", "not a cron line" },
                { " ", "empty" },
                { "25:00", "is no hour" },
                { "Mun 09:00", "is no weekday" },
                { "*-13-01", "is no month" },
                { "09:00 Europe/Berln", "not a time zone" },
                { "09:00 ../../etc/passwd", "not a time zone" },
                { "09:00 UTC Mon", "in that order" },
                { "*:0/0", "is no minute" },
        };
        Calendar calendar;
        Error error;

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                assert_true(calendar_parse(cases[i][0], &calendar, &error) < 0);
                assert_contains(error.message, cases[i][1]);
        }
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_time_of_day_follows_daylight_saving),
                cmocka_unit_test(a_time_that_the_clocks_skip_or_repeat_comes_once),
                cmocka_unit_test(daily_is_at_midnight_or_at_the_time_that_follows),
                cmocka_unit_test(what_comes_every_hour_keeps_its_pace),
                cmocka_unit_test(dates_that_are_rare_or_never_come),
                cmocka_unit_test(it_is_read_as_people_type_it),
                cmocka_unit_test(a_mistake_is_named),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
