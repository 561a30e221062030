#include <sys/eventfd.h>

#include "base/alloc.h"
#include "net/poller.h"
#include "unit.h"

typedef struct Worker {
        IoWatch watch;
        bool is_tireless;
        unsigned n_turns;
} Worker;

static void on_turn(void *userdata) {
        Worker *w = userdata;

        w->n_turns++;
        if (w->is_tireless)
                watch_wake(&w->watch);
}

static void start(Worker *w, sd_event *event, bool is_urgent) {
        watch_init(&w->watch, event, on_turn, w);
        watch_set_urgent(&w->watch, is_urgent);
        watch_wake(&w->watch);
}

static void run_until_served(sd_event *event, const Worker *w, unsigned n_turns) {
        for (usec_t end = steady_now() + 5 * USEC_PER_SEC; w->n_turns < n_turns;) {
                assert_true(steady_now() < end);
                (void) sd_event_run(event, USEC_PER_MSEC);
        }
}

static int set_up(void **state) {
        return sd_event_new((sd_event **) state);
}

static int tear_down(void **state) {
        sd_event_unref(*state);
        return 0;
}

static void urgent_work_goes_first_and_leaves_bulk_its_turns(void **state) {
        Worker bulk = { .is_tireless = true }, urgent = { .is_tireless = true };

        start(&bulk, *state, false);
        start(&urgent, *state, true);
        run_until_served(*state, &urgent, 1);
        assert_int_equal(bulk.n_turns, 0);

        run_until_served(*state, &bulk, 1);
        run_until_served(*state, &urgent, urgent.n_turns + 1);
        watch_done(&bulk.watch);
        watch_done(&urgent.watch);
}

static int on_ready(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        return 0;
}

/* Such as a listener under a flood, or a busy bus. */
static void a_source_that_is_always_ready_starves_nobody(void **state) {
        _cleanup_close_ int ready = eventfd(1, EFD_CLOEXEC);
        sd_event_source *source;
        Worker bulk = {};

        assert_int_equal(sd_event_add_io(*state, &source, ready, EPOLLIN, on_ready, NULL), 0);
        start(&bulk, *state, false);
        run_until_served(*state, &bulk, 1);

        assert_int_equal(watch_attach(&bulk.watch, eventfd(1, EFD_CLOEXEC)), 0);
        run_until_served(*state, &bulk, 2);
        assert_true(bulk.watch.has_input);
        watch_done(&bulk.watch);
        sd_event_source_disable_unref(source);
}

static void on_slow_turn(void *userdata) {
        usleep(1000);
        on_turn(userdata);
}

static void a_crowded_group_gets_no_more_than_another(void **state) {
        Worker crowd[100] = {}, single = {};
        WatchGroup group = {};

        for (size_t i = 0; i < ELEMENTSOF(crowd); i++) {
                watch_init(&crowd[i].watch, *state, on_slow_turn, &crowd[i]);
                watch_set_group(&crowd[i].watch, &group);
                watch_wake(&crowd[i].watch);
        }
        start(&single, *state, false);
        run_until_served(*state, &single, 1);
        assert_int_equal(crowd[2].n_turns, 0);

        watch_done(&single.watch);
        for (size_t i = 0; i < ELEMENTSOF(crowd); i++)
                watch_done(&crowd[i].watch);
}

#define with_loop(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                with_loop(urgent_work_goes_first_and_leaves_bulk_its_turns),
                with_loop(a_crowded_group_gets_no_more_than_another),
                with_loop(a_source_that_is_always_ready_starves_nobody),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
