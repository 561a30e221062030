#include <semaphore.h>
#include <stdio.h>

#include "base/fs.h"
#include "member/uplink.h"
#include "relay/share.h"
#include "relay/store.h"
#include "relay/strangers.h"
#include "unit.h"

#define N_GREEDY_JOBS 256

static sem_t disk;
static bool is_disk_slow;
static size_t n_done, polite_position;

/* SQLite calls this one. A slow disk waits for the test, and then takes a millisecond. */
int fdatasync(int fd) {
        if (is_disk_slow) {
                sem_wait(&disk);
                sem_post(&disk);
                usleep(1000);
        }
        return 0;
}

static void on_done(const StoreJob *job, const Error *error) {
        assert_null(error);
        if (streq(job->account, "polite"))
                polite_position = n_done;
        n_done++;
}

static int invite(Store *store, const char *account, Error *error) {
        StoreJob job = { STORE_INVITE, .role = ROLE_OWNER, .ticket_hash = key_random(), .ttl = USEC_PER_HOUR,
                         .on_done = on_done };

        STRING_COPY(job.account, account);
        return store_submit(store, &job, error);
}

static void a_full_queue_at_the_store_neither_refuses_nor_delays_another_account(void **state) {
        char directory[] = "/tmp/nfltr-test-XXXXXX";
        sd_event *event;
        Store *store;
        Error error;

        assert_true(sd_event_new(&event) >= 0);
        assert_int_equal(store_open(event, mkdtemp(directory), NULL, NULL, &store, &error), 0);
        sem_init(&disk, 0, 0);
        is_disk_slow = true;

        for (int i = 0; i < N_GREEDY_JOBS; i++)
                assert_int_equal(invite(store, "greedy", &error), 0);
        assert_true(invite(store, "greedy", &error) < 0);
        assert_int_equal(error.code, ERROR_LIMIT_EXCEEDED);
        assert_int_equal(invite(store, "polite", &error), 0);

        sem_post(&disk);
        store_free(store);
        assert_int_equal(n_done, N_GREEDY_JOBS + 1);
        assert_in_range(polite_position, 1, 8);

        assert_int_equal(remove_tree(directory), 0);
        sd_event_unref(event);
}

static void on_mail_done(const StoreJob *job, const Error *error) {
        if (job->userdata)
                *(size_t *) job->userdata = n_done;
        n_done++;
        proto_free(TAKE_PTR(job->mail->response));
}

static int submit_mail(Store *store, const char *account, MailboxJob *mail, size_t *position, Error *error) {
        StoreJob job = { STORE_MAIL, .mail = mail, .on_done = on_mail_done, .userdata = position };

        STRING_COPY(job.account, account);
        STRING_COPY(mail->account, account);
        return store_submit(store, &job, error);
}

static void a_flood_of_appends_holds_up_neither_hooks_nor_another_account(void **state) {
        static uint8_t payload[PAYLOAD_SIZE_MAX];
        static MailboxJob jobs[100];
        Mailbox__AppendRequest request = MAILBOX__APPEND_REQUEST__INIT;
        MailboxJob flood = { MAILBOX_APPEND, .request = &request }, hooks = { MAILBOX_LIST_HOOKS },
                   other = flood;
        char directory[] = "/tmp/nfltr-test-XXXXXX";
        size_t n = 0, hooks_position, other_position;
        sd_event *event;
        Store *store;
        Error error;

        n_done = 0;
        is_disk_slow = false;
        assert_true(sd_event_new(&event) >= 0);
        assert_int_equal(store_open(event, mkdtemp(directory), NULL, NULL, &store, &error), 0);
        request.payload = proto_field(BYTES_OF(payload));

        /* The store gets at most two batches ahead of a loop that does not run. */
        for (; n < ELEMENTSOF(jobs); n++) {
                jobs[n] = flood;
                if (submit_mail(store, "greedy", &jobs[n], NULL, &error) < 0)
                        break;
        }
        assert_int_equal(n, 63);
        assert_code(error.code, ERROR_TOO_MANY_REQUESTS);
        assert_int_equal(submit_mail(store, "greedy", &hooks, &hooks_position, &error), 0);
        assert_int_equal(submit_mail(store, "polite", &other, &other_position, &error), 0);

        /* These pauses stand in for syncs. */
        while (!store_is_idle(store)) {
                usleep(6000);
                assert_true(sd_event_run(event, USEC_INFINITY) >= 0);
        }
        assert_true(MAX(hooks_position, other_position) < 30);

        store_free(store);
        assert_int_equal(remove_tree(directory), 0);
        sd_event_unref(event);
}

static void the_oldest_stranger_makes_way_first_within_its_address(void **state) {
        static Stranger crowd[STRANGERS_MAX], late[2];
        Strangers strangers = { .all = TAILQ_HEAD_INITIALIZER(strangers.all) };
        char address[16];

        for (int i = 0; i < STRANGERS_MAX; i++) {
                snprintf(address, sizeof(address), "%d", i / STRANGERS_PER_ADDRESS_MAX);
                assert_null(strangers_add(&strangers, &crowd[i], address));
        }
        assert_ptr_equal(strangers_add(&strangers, &late[0], "1"), &crowd[STRANGERS_PER_ADDRESS_MAX]);
        strangers_remove(&strangers, &crowd[STRANGERS_PER_ADDRESS_MAX]);
        assert_ptr_equal(strangers_add(&strangers, &late[1], "new"), &crowd[0]);

        TAILQ_FOREACH_SAFE(stranger, &strangers.all, link)
                strangers_remove(&strangers, stranger);
        assert_null(strangers.origins.root);
}

static void pauses_double_up_to_five_seconds_and_are_spread_over_their_upper_half(void **state) {
        usec_t ceiling = 50 * USEC_PER_MSEC;

        for (unsigned n_failures = 0; n_failures < 100; n_failures++) {
                usec_t least = USEC_INFINITY, most = 0;

                for (int i = 0; i < 300; i++) {
                        usec_t pause = redial_delay(n_failures);

                        least = MIN(least, pause);
                        most = MAX(most, pause);
                }
                assert_in_range(least, ceiling / 2, ceiling * 6 / 10);
                assert_in_range(most, ceiling * 9 / 10, ceiling);
                ceiling = MIN(2 * ceiling, 5 * USEC_PER_SEC);
        }
}

static void a_share_with_all_its_connections_leaves_room_for_the_others(void **state) {
        Tally *visitors = tally_new(NULL);
        Share full = { .tally = tally_new(visitors) }, other = { .tally = tally_new(visitors) };

        tally_count_connections(full.tally, 2047);
        assert_true(share_takes_connection(&full));
        tally_count_connections(full.tally, 1);
        assert_false(share_takes_connection(&full));
        assert_true(share_takes_connection(&other));

        tally_unref(full.tally);
        tally_unref(other.tally);
        tally_unref(visitors);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_full_queue_at_the_store_neither_refuses_nor_delays_another_account),
                cmocka_unit_test(a_share_with_all_its_connections_leaves_room_for_the_others),
                cmocka_unit_test(a_flood_of_appends_holds_up_neither_hooks_nor_another_account),
                cmocka_unit_test(the_oldest_stranger_makes_way_first_within_its_address),
                cmocka_unit_test(pauses_double_up_to_five_seconds_and_are_spread_over_their_upper_half),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
