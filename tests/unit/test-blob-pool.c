#include <sched.h>
#include <sys/resource.h>

#include "net/poller.h"
#include "relay/blob-pool.h"
#include "unit.h"

#define NICE_MAX 19

typedef struct Probe {
        BlobTask task;
        int nice;
        cpu_set_t cpus;
        bool is_done;
} Probe;

static void look(BlobTask *task) {
        Probe *p = container_of(task, Probe, task);

        p->nice = getpriority(PRIO_PROCESS, gettid());
        (void) sched_getaffinity(0, sizeof(p->cpus), &p->cpus);
}

static void on_done(BlobTask *task) {
        container_of(task, Probe, task)->is_done = true;
}

/* Whichever CPU a thread has left, it may still use all. */
static int nice_of_a_task(sd_event *event, BlobPool *pool) {
        BlobLane lane = { .waiting = TAILQ_HEAD_INITIALIZER(lane.waiting) };
        Probe probe = { { look, on_done, &lane } };
        cpu_set_t cpus;

        blob_pool_submit(pool, &probe.task);
        while (!probe.is_done)
                assert_true(sd_event_run(event, 5 * USEC_PER_SEC) > 0);

        assert_int_equal(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
        assert_true(CPU_EQUAL(&cpus, &probe.cpus));
        return probe.nice;
}

static void on_long_turn(void *userdata) {
        (void) usleep(30 * USEC_PER_MSEC);
}

static void take_long_turn(sd_event *event, IoWatch *watch, bool is_urgent) {
        watch_set_urgent(watch, is_urgent);
        watch_wake(watch);
        while (watch->lane)
                (void) sd_event_run(event, 0);
}

static void threads_yield_only_while_there_is_much_routing(void **state) {
        int usual = getpriority(PRIO_PROCESS, 0);
        sd_event *event;
        BlobPool *pool;
        IoWatch watch;

        assert_int_equal(sd_event_new(&event), 0);
        assert_int_equal(blob_pool_new(event, &pool), 0);
        watch_init(&watch, event, on_long_turn, NULL);

        take_long_turn(event, &watch, false);
        assert_int_equal(nice_of_a_task(event, pool), usual);

        /* On a busy machine the pressure may be over before it is looked at. */
        int lowered = MIN(usual + 10, NICE_MAX), n_tries = 0;
        do {
                assert_true(n_tries++ < 20);
                take_long_turn(event, &watch, true);
        } while (nice_of_a_task(event, pool) != lowered);

        (void) usleep(100 * USEC_PER_MSEC);
        assert_int_equal(nice_of_a_task(event, pool), usual);

        watch_done(&watch);
        blob_pool_free(pool);
        sd_event_unref(event);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(threads_yield_only_while_there_is_much_routing),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
