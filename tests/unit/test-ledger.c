#include "node-rig.h"
#include "node/ledger.h"
#include "unit.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define REFERENCE(turn, agent) \
        { PROTOBUF_C_MESSAGE_INIT(&channel__turn_reference__descriptor), turn, agent, "test", 1 }

static Channel__TurnReference one = REFERENCE("11111111111111111111111111111111", "a111111111111"),
                              two = REFERENCE("22222222222222222222222222222222", "a222222222222"),
                              also_one = REFERENCE("33333333333333333333333333333333", "a111111111111"),
                              malformed = REFERENCE("44444444444444444444444444444444", "../../etc");

/* It has one slot, and both hubs have reconciled. */
static NodeRig *rig;
static Message *last;

/* The last message that the hub has been sent since the call before. */
static const Message *heard(unsigned hub, Channel__Message__KindCase kind) {
        last = proto_free(last);
        node_rig_commit(rig);
        for (Message *m; (m = rig_take(&rig->to_hub[hub]));)
                proto_free(m->kind_case == kind ? EXCHANGE(last, m) : m);
        assert_non_null(last);
        return last;
}

static const Channel__Report *reconcile(unsigned hub, char *doubtful) {
        Channel__Reconcile message = CHANNEL__RECONCILE__INIT;

        message.doubtful_turns = &doubtful;
        message.n_doubtful_turns = doubtful ? 1 : 0;
        node_rig_receive(rig, hub, MESSAGE(RECONCILE, reconcile, &message));
        return heard(hub, CHANNEL__MESSAGE__KIND_REPORT)->report;
}

static int set_up(void **state) {
        rig = node_rig_new(1);
        reconcile(0, NULL);
        reconcile(1, NULL);
        return 0;
}

static int tear_down(void **state) {
        last = proto_free(last);
        node_rig_free(rig);
        return 0;
}

static void restart(Restart how) {
        node_rig_restart(rig, how);
        reconcile(0, NULL);
}

/* Every turn has a minute. */
static void dispatch(unsigned hub, Channel__TurnReference *turn, unsigned attempt) {
        Channel__Dispatch message = CHANNEL__DISPATCH__INIT;
        Worker__Task task = WORKER__TASK__INIT;

        task.timeout_usec = USEC_PER_MINUTE;
        message.turn = turn;
        message.attempt = attempt;
        message.flavor = "shell";
        message.task = &task;
        node_rig_receive(rig, hub, MESSAGE(DISPATCH, dispatch, &message));
}

static FakeWorker *launch(Channel__TurnReference *turn) {
        dispatch(0, turn, 1);
        node_rig_commit(rig);
        return must(node_rig_worker(rig, turn->agent_id));
}

static void stop(unsigned hub, Channel__TurnReference *turn) {
        Channel__Stop message = CHANNEL__STOP__INIT;

        message.turn = turn;
        message.why = &(Worker__Stop) WORKER__STOP__INIT;
        node_rig_receive(rig, hub, MESSAGE(STOP, stop, &message));
}

static void acknowledge(unsigned hub, const Channel__TurnReference *turn) {
        Channel__Acknowledge message = CHANNEL__ACKNOWLEDGE__INIT;

        message.turn_id = turn->turn_id;
        node_rig_receive(rig, hub, MESSAGE(ACKNOWLEDGE, acknowledge, &message));
        node_rig_commit(rig);
}

static const Worker__Outcome *assert_told(unsigned hub, ErrorCode reason) {
        const Channel__Events *events = heard(hub, CHANNEL__MESSAGE__KIND_EVENTS)->events;

        assert_int_equal(events->n_events, 1);
        assert_int_equal(events->events[0]->kind_case, WORKER__EVENT__KIND_OUTCOME);
        assert_string_equal(events->events[0]->outcome->reason, error_name(reason));
        return events->events[0]->outcome;
}

static void assert_refused(ErrorCode code) {
        assert_string_equal(heard(0, CHANNEL__MESSAGE__KIND_REFUSAL)->refusal->failure->code,
                            error_name(code));
}

static void a_repeated_dispatch_starts_nothing(void **state) {
        FakeWorker *w = launch(&one);

        launch(&one);
        restart(RESTART_PROCESS);
        dispatch(0, &one, 2);
        fake_worker_finish(w);
        assert_told(0, ERROR_NONE);

        acknowledge(0, &one);
        restart(RESTART_PROCESS);
        dispatch(0, &one, 3);
        assert_told(0, ERROR_RESULT_FORGOTTEN);
        assert_int_equal(w->n_launches, 1);
}

static void a_crash_between_commit_and_launch_loses_the_turn(void **state) {
        dispatch(0, &one, 1);
        rig_commit(rig->db);
        restart(RESTART_MACHINE);
        assert_int_equal(launch(&one)->n_launches, 0);
        assert_contains(assert_told(0, ERROR_NODE_LOST)->error, "machine went down");
}

static void a_finished_result_outlasts_a_reboot_until_it_is_acknowledged(void **state) {
        fake_worker_finish(launch(&one));
        restart(RESTART_MACHINE);
        assert_int_equal(reconcile(0, NULL)->n_open_turns, 1);
        dispatch(0, &one, 1);
        assert_told(0, ERROR_NONE);
        acknowledge(0, &one);
        assert_int_equal(reconcile(0, NULL)->n_open_turns, 0);
}

static void a_stop_that_overtakes_its_dispatch_leaves_a_tombstone(void **state) {
        stop(0, &one);
        assert_told(0, ERROR_STOPPED);
        restart(RESTART_PROCESS);
        dispatch(0, &one, 1);
        assert_told(0, ERROR_STOPPED);
        assert_int_equal(rig->n_workers, 0);
}

static void a_turn_whose_prompt_a_later_one_repeats_never_starts(void **state) {
        Channel__Dispatch message = CHANNEL__DISPATCH__INIT;
        Channel__TurnReference later = also_one;

        later.number = 2;
        message.turn = &later;
        message.attempt = 1;
        message.flavor = rig->flavor.name;
        message.task = &(Worker__Task) WORKER__TASK__INIT;
        message.repeated_turns = &one.turn_id;
        message.n_repeated_turns = 1;
        node_rig_receive(rig, 0, MESSAGE(DISPATCH, dispatch, &message));
        node_rig_commit(rig);

        restart(RESTART_PROCESS);
        dispatch(0, &one, 1);
        assert_told(0, ERROR_RESULT_FORGOTTEN);
        assert_int_equal(rig->n_workers, 1);
}

static void a_refusal_holds_for_its_attempt_but_not_for_the_next(void **state) {
        FakeWorker *busy = launch(&one);

        dispatch(0, &two, 1);
        assert_refused(ERROR_AT_CAPACITY);
        fake_worker_finish(busy);
        heard(0, CHANNEL__MESSAGE__KIND_OFFER);

        restart(RESTART_PROCESS);
        dispatch(0, &two, 1);
        assert_refused(ERROR_AT_CAPACITY);
        assert_null(node_rig_worker(rig, two.agent_id));
        dispatch(0, &two, 2);
        assert_non_null(node_rig_worker(rig, two.agent_id));
}

static void a_broken_harness_is_refused(void **state) {
        rig->flavor.problem = "no shell";
        dispatch(0, &one, 1);
        assert_refused(ERROR_UNSATISFIABLE);
        assert_int_equal(rig->n_workers, 0);
}

static void the_timeout_holds_across_a_restart(void **state) {
        FakeWorker *w = launch(&one);

        restart(RESTART_PROCESS);
        node_rig_advance(rig, USEC_PER_MINUTE + KILL_GRACE - 1);
        assert_true(w->is_alive);
        node_rig_advance(rig, 1);
        assert_int_equal(w->n_kills, 1);
        dispatch(0, &one, 1);
        assert_told(0, ERROR_MAX_RUNTIME_EXCEEDED);
}

static void a_worker_that_ignores_a_stop_is_killed(void **state) {
        FakeWorker *w = launch(&one);

        stop(0, &one);
        stop(0, &one);
        assert_int_equal(w->n_stops, 1);
        assert_int_equal(w->n_kills, 0);
        node_rig_advance(rig, KILL_GRACE);
        assert_told(0, ERROR_STOPPED);
}

static void a_hub_cannot_touch_or_see_anothers_turn(void **state) {
        Channel__Archive archive = CHANNEL__ARCHIVE__INIT;
        FakeWorker *w = launch(&one);

        stop(1, &one);
        assert_told(1, ERROR_SENDER_REFUSED);
        dispatch(1, &one, 2);
        assert_told(1, ERROR_SENDER_REFUSED);
        dispatch(1, &also_one, 1);
        assert_told(1, ERROR_SENDER_REFUSED);
        acknowledge(1, &one);
        archive.agent_id = one.agent_id;
        node_rig_receive(rig, 1, MESSAGE(ARCHIVE, archive, &archive));
        assert_int_equal(w->n_stops + w->n_kills + rig->n_archived, 0);

        const Channel__Report *report = reconcile(1, "1111111111111111");
        assert_int_equal(report->n_open_turns + report->n_accepted_turns, 0);
        assert_int_equal(report->offer->foreign_agents, 1);
        assert_int_equal(reconcile(0, "1111111111111111")->n_accepted_turns, 1);
        assert_int_equal(reconcile(0, "1")->n_accepted_turns, 0);
}

static void nothing_starts_from_a_malformed_id_or_before_reconciling(void **state) {
        dispatch(0, &malformed, 1);
        assert_told(0, ERROR_SENDER_REFUSED);
        node_rig_disconnect(rig, 0);
        dispatch(0, &one, 1);
        assert_int_equal(rig->n_workers, 0);
}

static void revoking_a_hub_stops_its_turns_and_drops_them(void **state) {
        FakeWorker *w = launch(&one);

        node_rig_revoke(rig, 1);
        assert_int_equal(w->n_stops, 0);
        node_rig_revoke(rig, 0);
        assert_int_equal(w->n_stops, 1);
        fake_worker_finish(w);
        node_rig_commit(rig);
        node_rig_advance(rig, 0);
        assert_int_equal(rig->ledger->n_turns, 0);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_repeated_dispatch_starts_nothing),
                TEST(a_crash_between_commit_and_launch_loses_the_turn),
                TEST(a_finished_result_outlasts_a_reboot_until_it_is_acknowledged),
                TEST(a_stop_that_overtakes_its_dispatch_leaves_a_tombstone),
                TEST(a_turn_whose_prompt_a_later_one_repeats_never_starts),
                TEST(a_refusal_holds_for_its_attempt_but_not_for_the_next),
                TEST(a_broken_harness_is_refused),
                TEST(the_timeout_holds_across_a_restart),
                TEST(a_worker_that_ignores_a_stop_is_killed),
                TEST(a_hub_cannot_touch_or_see_anothers_turn),
                TEST(nothing_starts_from_a_malformed_id_or_before_reconciling),
                TEST(revoking_a_hub_stops_its_turns_and_drops_them),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
