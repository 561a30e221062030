#include <stdio.h>

#include "relay/feed.h"
#include "unit.h"

#define N_MACHINES 8
#define N_VALUES 3
#define N_SEEDS 20
#define N_STEPS 3000

/* A client that mirrors the machines whose label "colour" has one value. */
typedef struct Mirror {
        Watcher watcher;
        Presence__Label label, *pointer;
        /* Each machine's instance id, or the empty string. */
        char seen[N_MACHINES][NAME_SIZE];
} Mirror;

static const char *const colours[N_VALUES] = { "red", "green", "blue" };
static Listing *listings[N_MACHINES];
static Feed feed;

static void publish(unsigned machine, const char *colour, unsigned step) {
        Presence__Label label = PRESENCE__LABEL__INIT, *pointer = &label;
        Presence__Peer peer = PRESENCE__PEER__INIT;
        char name[] = { (char) ('0' + machine), '\0' }, instance[NAME_SIZE];

        snprintf(instance, sizeof(instance), "%u", step);
        peer.name = name;
        peer.instance_id = instance;
        label.key = (char *) "colour";
        label.value = (char *) colour;
        if (colour || listings[machine])
                feed_publish(&feed, &listings[machine],
                             colour ? listing_new(&peer, (Labels) { &pointer, 1 }) : NULL);
}

static void on_wake(Watcher *watcher) {
        assert_false(watcher->is_waiting);
}

static const char *truth(const Mirror *mirror, unsigned machine) {
        return listing_matches(listings[machine], mirror->watcher.filter) ?
                       listings[machine]->peer->instance_id :
                       "";
}

static void catch_up(Mirror *mirror) {
        Presence__Event events[FEED_BATCH_MAX];
        uint64_t revision = 0;
        Error error;

        for (int n; !mirror->watcher.is_waiting;) {
                assert_true((n = feed_read(&feed, &mirror->watcher, events)) >= 0);
                for (int i = 0; i < n; i++) {
                        char *seen = mirror->seen[events[i].peer->name[0] - '0'];

                        assert_true(EXCHANGE(revision, events[i].revision) < events[i].revision);
                        assert_int_equal(events[i].kind == PRESENCE__EVENT_KIND__ARRIVED, isempty(seen));
                        string_copy(seen, NAME_SIZE,
                                    events[i].kind == PRESENCE__EVENT_KIND__DEPARTED ?
                                            "" :
                                            events[i].peer->instance_id);
                }
                if (n == 0)
                        assert_int_equal(feed_wait(&feed, &mirror->watcher, &error), 0);
        }

        for (unsigned machine = 0; machine < N_MACHINES; machine++)
                assert_string_equal(mirror->seen[machine], truth(mirror, machine));
}

static void take_snapshot(Mirror *mirror, const char *colour) {
        char cursor[CURSOR_SIZE];

        *mirror = (Mirror) { { .filter = { &mirror->pointer, 1 }, .wake = on_wake },
                             { .key = (char *) "colour", .value = (char *) colour },
                             &mirror->label };
        feed_format_cursor(&feed, feed.revision, cursor);
        assert_int_equal(feed_parse_cursor(&feed, cursor, &mirror->watcher.revision), 0);
        for (unsigned machine = 0; machine < N_MACHINES; machine++)
                STRING_COPY(mirror->seen[machine], truth(mirror, machine));
}

static int tear_down(void **state) {
        for (unsigned machine = 0; machine < N_MACHINES; machine++)
                publish(machine, NULL, 0);
        feed_reset(&feed);
        return 0;
}

static void a_snapshot_and_its_events_always_equal_the_present(void **state) {
        for (uint64_t first = 1; first <= N_SEEDS; first++) {
                Mirror mirrors[N_VALUES];
                uint64_t seed = first;

                for (unsigned i = 0; i < N_VALUES; i++)
                        take_snapshot(&mirrors[i], colours[i]);

                for (unsigned step = 0; step < N_STEPS; step++) {
                        unsigned machine = roll(&seed, N_MACHINES), choice = roll(&seed, N_VALUES + 1);

                        publish(machine, choice < N_VALUES ? colours[choice] : NULL, step);
                        if (roll(&seed, first * first) == 0)
                                catch_up(&mirrors[roll(&seed, N_VALUES)]);
                }

                for (unsigned i = 0; i < N_VALUES; i++) {
                        catch_up(&mirrors[i]);
                        feed_stop_waiting(&feed, &mirrors[i].watcher);
                }
        }
}

static void only_a_watcher_that_has_missed_something_falls_behind(void **state) {
        Presence__Event events[FEED_BATCH_MAX];
        Mirror red, green;

        take_snapshot(&red, "red");
        take_snapshot(&green, "green");
        catch_up(&red);
        catch_up(&green);
        for (unsigned step = 0; step <= FEED_CHANGES_MAX; step++)
                publish(0, "red", step);

        assert_int_equal(feed_read(&feed, &red.watcher, events), -ESTALE);
        feed_stop_waiting(&feed, &green.watcher);
        assert_int_equal(feed_read(&feed, &green.watcher, events), 0);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_teardown(a_snapshot_and_its_events_always_equal_the_present, tear_down),
                cmocka_unit_test_teardown(only_a_watcher_that_has_missed_something_falls_behind, tear_down),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
