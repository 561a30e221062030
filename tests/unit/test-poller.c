#include <sys/eventfd.h>
#include <sys/socket.h>
#include <systemd/sd-bus.h>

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

        Worker urgent = { .is_tireless = true };

        start(&urgent, *state, true);
        for (int round = 0; round < 3; round++)
                run_until_served(*state, &urgent, urgent.n_turns + 1);
        watch_done(&urgent.watch);
        sd_event_source_disable_unref(source);
}

static int on_message(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        on_turn(userdata);
        return 1;
}

static sd_bus *open_bus(sd_event *event, int fd, bool is_server) {
        sd_bus *bus;

        assert_true(sd_bus_new(&bus) >= 0 && sd_bus_set_fd(bus, fd, fd) >= 0);
        assert_true(sd_bus_set_server(bus, is_server, is_server ? SD_ID128_ALLF : SD_ID128_NULL) >= 0);
        /* This one comes from sd-bus's own queue, by its timer. */
        assert_true(sd_bus_set_connected_signal(bus, true) >= 0);
        assert_true(sd_bus_start(bus) >= 0);
        assert_true(sd_bus_attach_event(bus, event, SD_EVENT_PRIORITY_NORMAL) >= 0);
        return bus;
}

static void assert_bus_is_served(sd_event *event) {
        Worker listener = {};
        int pair[2];

        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
        sd_bus *server = open_bus(event, pair[0], true), *client = open_bus(event, pair[1], false);

        assert_true(sd_bus_add_filter(server, NULL, on_message, &listener) >= 0);
        for (int i = 0; i < 3; i++)
                assert_true(sd_bus_emit_signal(client, "/", "xyz.nfltr.Test", "Ping", NULL) >= 0);
        run_until_served(event, &listener, 4);
        sd_bus_close_unref(client);
        sd_bus_close_unref(server);
}

static void on_turn_with_more_input(void *userdata) {
        assert_int_equal(eventfd_write(((Worker *) userdata)->watch.fd, 1), 0);
        on_turn(userdata);
}

/* As when a node sends faster than its hub can store. */
static void endless_urgent_work_leaves_a_bus_its_turns(void **state) {
        Worker flooded = { .is_tireless = true };

        watch_init(&flooded.watch, *state, on_turn_with_more_input, &flooded);
        watch_set_urgent(&flooded.watch, true);
        assert_int_equal(watch_attach(&flooded.watch, eventfd(1, EFD_CLOEXEC)), 0);
        assert_bus_is_served(*state);
        watch_done(&flooded.watch);
}

static void on_slow_turn(void *userdata) {
        usleep(2000);
        on_turn(userdata);
}

/* As with a queue of handshakes. A turn of either class is long enough to make the other overdue. */
static void two_overdue_classes_leave_a_bus_its_turns(void **state) {
        Worker urgent = { .is_tireless = true }, bulk = { .is_tireless = true };

        start(&urgent, *state, true);
        watch_init(&bulk.watch, *state, on_slow_turn, &bulk);
        watch_wake(&bulk.watch);
        run_until_served(*state, &bulk, 2);

        assert_bus_is_served(*state);
        run_until_served(*state, &urgent, urgent.n_turns + 1);
        run_until_served(*state, &bulk, bulk.n_turns + 1);
        watch_done(&bulk.watch);
        watch_done(&urgent.watch);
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
                with_loop(endless_urgent_work_leaves_a_bus_its_turns),
                with_loop(two_overdue_classes_leave_a_bus_its_turns),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
