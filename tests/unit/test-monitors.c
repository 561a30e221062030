#include "hub-test.h"
#include "hub/monitors.h"

static RigWait waiting;

static void restart_hub(void) {
        commit_and_restart();
        relink(0);
}

static ErrorCode try_start(Hub *hub, const char *name, Monitor **ret) {
        _cleanup_json_ Json *definition = json_new_object();
        Error error;

        json_set_string(definition, "name", name);
        json_set_string(definition, "command", "watch");
        return engine_start_monitor(e, hub, definition, ret, &error) < 0 ? error.code : ERROR_NONE;
}

static Monitor *start(const char *name) {
        Monitor *m;

        assert_code(try_start(rig->hub, name, &m), ERROR_NONE);
        hub_rig_settle(rig);
        return m;
}

static Monitor *first(void) {
        return TAILQ_FIRST(&rig->hub->monitors);
}

static FakeWorker *worker(const Monitor *m) {
        return node_rig_worker(rig->nodes[0], m->agent_id);
}

static const Completion *newest(void) {
        return must(TAILQ_LAST(&rig->hub->inbox, CompletionList));
}

/* The node sends the event @number, with @n_lines up to @last. */
static void say(unsigned node, const Monitor *m, uint64_t number, uint64_t last, unsigned n_lines) {
        Channel__Events events = CHANNEL__EVENTS__INIT;
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Lines lines = WORKER__LINES__INIT;
        _cleanup_buffer_ Buffer text = {};

        for (unsigned i = 0; i < n_lines; i++)
                buffer_printf(&text, "line\n");
        lines.text = proto_field(buffer_bytes(&text));
        lines.last = last;
        event.number = number;
        event.kind_case = WORKER__EVENT__KIND_LINES;
        event.lines = &lines;
        events.turn_id = (char *) m->turn_id;
        events.events = &(Worker__Event *) { &event };
        events.n_events = 1;
        engine_node_message(e, hub_rig_node(rig, node), MESSAGE(EVENTS, events, &events));
}

static void a_node_cannot_post_to_anothers_monitor(void **state) {
        Monitor *m = start("m");

        relink(1);
        say(1, m, 1, 1, 1);
        hub_rig_settle(rig);
        assert_int_equal(rig->hub->n_inbox, 0);
        assert_true(worker(m)->is_alive);

        say(0, m, 1, 1, 1);
        assert_int_equal(rig->hub->n_inbox, 1);
}

static void a_repeated_event_posts_nothing_and_a_gap_is_counted(void **state) {
        Monitor *m = start("m");

        say(0, m, 1, 2, 2);
        restart_hub();
        m = first();
        say(0, m, 1, 2, 2);
        say(0, m, 2, 10, 1);
        assert_int_equal(rig->hub->n_inbox, 3);
        assert_int_equal(newest()->event->number, 10);
        assert_int_equal(newest()->event->n_dropped, 7);
        assert_int_equal(m->n_dropped, 7);

        say(0, m, 3, 10, 1);
        assert_code(newest()->reason, ERROR_SPOOL_CORRUPT);
}

static void a_node_that_heeds_no_pull_cannot_flood_the_inbox_or_bury_a_completion(void **state) {
        Monitor *m = start("m");

        say(0, m, 1, 5000, 5000);
        assert_int_equal(rig->hub->n_inbox, MONITOR_UNREAD_MAX);
        assert_int_equal(m->n_dropped, 5000 - MONITOR_UNREAD_MAX);

        Turn *turn = hub_rig_spawn(rig, NULL);

        hub_rig_settle(rig);
        fake_worker_finish(node_rig_worker(rig->nodes[0], turn->agent->id));
        hub_rig_settle(rig);
        hub_rig_wait(rig, 0, NULL, &waiting);
        assert_ptr_equal(waiting.batch.completions[waiting.batch.n - 1], turn->outcome);
}

static void a_silent_node_keeps_its_monitors(void **state) {
        Monitor *m = start("m");

        hub_rig_cut(rig, 0);
        hub_rig_advance(rig, USEC_PER_HOUR);
        assert_true(m->node->is_lost);
        relink(0);
        assert_true(m->state == MONITOR_RUNNING && worker(m)->is_alive && worker(m)->n_launches == 1);
        assert_int_equal(rig->hub->n_inbox, 0);
}

static void a_hub_starts_with_the_monitor_of_a_revoked_node(void **state) {
        engine_node_revoked(e, start("m")->node);
        hub_rig_commit(rig);
        hub_rig_restart(rig);
        assert_code(first()->reason, ERROR_NODE_LOST);
        assert_true(first()->node->is_lost);
}

static void a_stop_ends_a_monitor_whose_node_stays_away_and_kills_it_later(void **state) {
        Monitor *m = start("m");

        hub_rig_cut(rig, 0);
        engine_stop_monitor(e, m);
        assert_int_equal(m->state, MONITOR_STOPPING);
        hub_rig_advance(rig, USEC_PER_MINUTE);
        assert_code(newest()->reason, ERROR_STOPPED);

        restart_hub();
        assert_false(worker(first())->is_alive);
        assert_int_equal(rig->hub->n_inbox, 1);
}

static void a_reboot_or_a_lost_ledger_ends_a_monitor_and_launches_nothing(void **state) {
        for (Restart how = RESTART_MACHINE; how <= RESTART_WIPED; how++) {
                Monitor *m;

                assert_code(try_start(rig->hub, "m", &m), ERROR_NONE);
                while (hub_rig_step_to_node(rig, 0))
                        node_rig_commit(rig->nodes[0]);
                node_rig_restart(rig->nodes[0], how);
                relink(0);

                assert_code(newest()->reason, ERROR_NODE_LOST);
                assert_contains(newest()->error, how == RESTART_WIPED ? "ledger" : "went down");
                assert_int_equal(worker(m)->n_launches, 1);
        }
}

static void a_restored_hub_ends_a_monitor_that_it_does_not_know(void **state) {
        rig->has_backup = true;

        const FakeWorker *w = worker(start("m"));

        hub_rig_restart(rig);
        relink(0);
        assert_false(w->is_alive);
        assert_true(TAILQ_EMPTY(&rig->hub->monitors) && TAILQ_EMPTY(&rig->hub->agents));
}

static void the_node_enforces_its_setting_whatever_the_hub_believes(void **state) {
        rig->nodes[0]->offer.allows_monitors = false;
        assert_code(start("m")->reason, ERROR_MONITORS_NOT_ALLOWED);
        assert_int_equal(rig->nodes[0]->n_workers, 0);
}

static void monitors_are_limited_for_each_hub_id_and_each_node(void **state) {
        Monitor *m = NULL;

        for (unsigned i = 0; i < MONITORS_PER_NODE_MAX; i++) {
                _cleanup_free_ char *name = xasprintf("m%u", i);

                assert_code(try_start(i < MONITORS_PER_HUB_MAX ? rig->hub :
                                                                 model_ensure_hub(&e->model, "second"),
                                      name, &m),
                            ERROR_NONE);
        }
        assert_code(try_start(rig->hub, "more", &m), ERROR_LIMIT_EXCEEDED);
        assert_code(try_start(model_ensure_hub(&e->model, "third"), "more", &m), ERROR_NONE);
        hub_rig_settle(rig);
        assert_code(m->reason, ERROR_LIMIT_EXCEEDED);

        /* One that has ended makes room once its end has been read. */
        fake_worker_finish(worker(first()));
        hub_rig_settle(rig);
        assert_code(try_start(rig->hub, "more", &m), ERROR_LIMIT_EXCEEDED);
        engine_acknowledge(e, rig->hub, newest()->seq);
        assert_int_equal(start("more")->state, MONITOR_RUNNING);
}

static void only_an_agents_own_hub_may_inspect_it(void **state) {
        const char *id = hub_rig_spawn(rig, NULL)->agent->id;
        NodeRig *node = rig->nodes[0];

        hub_rig_settle(rig);
        assert_code(node_rig_inspect(node, 0, id), ERROR_INSPECTION_NOT_ALLOWED);
        node->offer.allows_inspection = true;
        assert_code(node_rig_inspect(node, 0, id), ERROR_NONE);
        assert_code(node_rig_inspect(node, 1, id), ERROR_NOT_FOUND);
        assert_code(node_rig_inspect(node, 0, "../node"), ERROR_NOT_FOUND);
        node_rig_revoke(node, 0);
        assert_code(node_rig_inspect(node, 0, id), ERROR_SENDER_REFUSED);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_node_cannot_post_to_anothers_monitor),
                TEST(a_repeated_event_posts_nothing_and_a_gap_is_counted),
                TEST(a_node_that_heeds_no_pull_cannot_flood_the_inbox_or_bury_a_completion),
                TEST(a_silent_node_keeps_its_monitors),
                TEST(a_hub_starts_with_the_monitor_of_a_revoked_node),
                TEST(a_stop_ends_a_monitor_whose_node_stays_away_and_kills_it_later),
                TEST(a_reboot_or_a_lost_ledger_ends_a_monitor_and_launches_nothing),
                TEST(a_restored_hub_ends_a_monitor_that_it_does_not_know),
                TEST(the_node_enforces_its_setting_whatever_the_hub_believes),
                TEST(monitors_are_limited_for_each_hub_id_and_each_node),
                TEST(only_an_agents_own_hub_may_inspect_it),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
