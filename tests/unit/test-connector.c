/* The linker puts the two functions below in the place of the C library's. */

#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "net/connector.h"
#include "unit.h"

static atomic_bool name_server_hangs;
static bool lacks_threads;
static unsigned n_threads;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
typeof(getaddrinfo) __wrap_getaddrinfo;
typeof(pthread_create) __wrap_pthread_create, __real_pthread_create;

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **ret) {
        while (!(hints->ai_flags & AI_NUMERICHOST) && name_server_hangs)
                usleep(1000);
        return EAI_NONAME;
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *),
                          void *userdata) {
        n_threads++;
        return lacks_threads ? EAGAIN : __real_pthread_create(thread, options, run, userdata);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void on_dialled(int fd, const Error *error, void *userdata) {
        *(Error *) userdata = *error;
}

static void await_failure(sd_event *event, const Error *error) {
        while (error->code == ERROR_NONE)
                assert_true(sd_event_run(event, 5 * USEC_PER_SEC) > 0);
}

static void a_crowd_shares_the_look_up_of_a_name(void **state) {
        static Error errors[100];
        Connector *crowd[ELEMENTSOF(errors)];
        sd_event *event;

        assert_int_equal(sd_event_new(&event), 0);
        name_server_hangs = true;
        for (size_t i = 0; i < ELEMENTSOF(crowd); i++)
                crowd[i] = connector_new(event, i % 2 ? "odd.invalid" : "even.invalid", 1, on_dialled,
                                         &errors[i]);
        connector_free(crowd[0]);
        name_server_hangs = false;

        for (size_t i = 1; i < ELEMENTSOF(crowd); i++) {
                await_failure(event, &errors[i]);
                assert_contains(errors[i].message, i % 2 ? "look up odd" : "look up even");
                connector_free(crowd[i]);
        }
        assert_in_range(n_threads, 2, 10);
        sd_event_unref(event);
}

static void a_look_up_that_gets_no_thread_fails(void **state) {
        Error error = {};
        sd_event *event;

        assert_int_equal(sd_event_new(&event), 0);
        lacks_threads = true;
        Connector *c = connector_new(event, "db.invalid", 1, on_dialled, &error);

        await_failure(event, &error);
        assert_contains(error.message, strerror(EAGAIN));
        connector_free(c);
        sd_event_unref(event);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_crowd_shares_the_look_up_of_a_name),
                cmocka_unit_test(a_look_up_that_gets_no_thread_fails),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
