/* Schedules and hooks, on the real engine and its store. */

#include "base/proto.h"
#include "hub-test.h"
#include "hub/hooks.h"

static RigWait waiting;

/* With ' for ". */
static Json *parse(const char *text) {
        _cleanup_free_ char *copy = xstrdup(text);
        Json *json;
        Error error;

        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        rig_check(json_parse(bytes_from_string(copy), &json, &error), &error);
        return json;
}

static void add_schedule(const char *text) {
        _cleanup_json_ Json *definition = parse(text);
        Schedule *schedule;
        Error error;

        rig_check(engine_create_schedule(e, rig->hub, definition, &schedule, &error), &error);
        hub_rig_commit(rig);
}

static void add_hook(const char *text) {
        _cleanup_json_ Json *definition = parse(text);
        Hook *hook;
        Error error;

        rig_check(engine_create_hook(e, rig->hub, definition, &hook, &error), &error);
        engine_hook_registered(e, hook, "https://relay/hooks/1");
        hub_rig_commit(rig);
}

static Hook *the_hook(void) {
        return TAILQ_FIRST(&e->model.hooks);
}

/* Hands over the envelopes from @first to @last, all alike. */
static void pull(uint64_t first, uint64_t last, const char *type, const char *body, uint64_t n_dropped) {
        Mailbox__PullResponse response = MAILBOX__PULL_RESPONSE__INIT;
        _cleanup_free_ Mailbox__Envelope *envelopes = new0(Mailbox__Envelope, last - first + 1);
        _cleanup_free_ Mailbox__Envelope **pointers = new0(Mailbox__Envelope *, last - first + 1);

        for (uint64_t seq = first; seq <= last; seq++)
                *(pointers[response.n_envelopes++] = &envelopes[seq - first]) =
                        (Mailbox__Envelope) { .seq = seq,
                                              .payload = proto_field(bytes_from_string(body)),
                                              .event = (char *) type,
                                              .dropped_before = n_dropped };
        response.envelopes = pointers;
        engine_hook_pulled(e, the_hook(), &response);
}

static void sleep_for(usec_t time) {
        e->now += time;
        e->time_of_day += time;
        engine_tick(e);
}

static void restart(void) {
        commit_and_restart();
        engine_tick(e);
}

static HubEvent take_event(void) {
        const Completion *c = TAILQ_FIRST(&rig->hub->inbox);

        assert_true(c && c->event);

        HubEvent event = *c->event;

        engine_acknowledge(e, rig->hub, c->seq);
        return event;
}

static size_t count_agents(void) {
        const Agent *agent;
        size_t n = 0;

        TAILQ_FOREACH(agent, &rig->hub->agents, link)
                n++;
        return n;
}

static void stop_last_agent(const char *id) {
        hub_rig_cut(rig, 0);
        engine_stop(e, model_agent(&e->model, id), ERROR_STOPPED, "Enough.");
}

static void runs_that_were_missed_in_sleep_fire_once_and_keep_their_rhythm(void **state) {
        add_schedule("{'name': 'a', 'every_ms': 3600000}");
        add_schedule("{'name': 'b', 'calendar': 'hourly UTC'}");
        sleep_for(8 * USEC_PER_HOUR + 30 * USEC_PER_MINUTE);

        assert_int_equal(rig->hub->n_inbox, 2);
        assert_int_equal(take_event().n_dropped, 7);
        assert_int_equal(take_event().n_dropped, 7);

        hub_rig_advance(rig, 29 * USEC_PER_MINUTE);
        assert_int_equal(rig->hub->n_inbox, 0);
        hub_rig_advance(rig, USEC_PER_MINUTE);
        assert_int_equal(rig->hub->n_inbox, 2);
        assert_int_equal(take_event().n_dropped, 0);
}

static void a_run_fires_once_whether_or_not_a_crash_takes_its_commit(void **state) {
        add_schedule("{'name': 'once', 'in_ms': 1000}");
        sleep_for(USEC_PER_SEC);
        hub_rig_restart(rig);
        assert_int_equal(rig->hub->n_inbox, 0);

        engine_tick(e);
        restart();
        sleep_for(USEC_PER_DAY);
        assert_int_equal(rig->hub->last_seq, 1);
        assert_int_equal(take_event().number, 1);
}

static void a_clock_that_is_set_back_repeats_no_run(void **state) {
        add_schedule("{'name': 'a', 'calendar': '01:00 UTC'}");
        hub_rig_advance(rig, 2 * USEC_PER_HOUR);
        (void) take_event();

        e->time_of_day -= 2 * USEC_PER_HOUR;
        hub_rig_advance(rig, 3 * USEC_PER_HOUR);
        assert_int_equal(rig->hub->last_seq, 1);
}

static void runs_do_not_pile_up_behind_an_unread_event_or_a_working_agent(void **state) {
        add_schedule("{'name': 'event', 'every_ms': 60000}");
        add_schedule("{'name': 'agent', 'every_ms': 60000, 'prompt': 'work'}");
        hub_rig_advance(rig, 5 * USEC_PER_MINUTE);
        assert_int_equal(count_agents(), 1);
        assert_int_equal(rig->hub->n_inbox, 1);

        (void) take_event();
        hub_rig_advance(rig, USEC_PER_MINUTE);
        assert_int_equal(take_event().n_dropped, 4);
}

static void a_spawn_that_is_due_on_waking_waits_for_the_relay(void **state) {
        add_schedule("{'name': 'nightly', 'calendar': '03:00 UTC', 'prompt': 'work'}");
        rig->is_relay_up = false;
        sleep_for(8 * USEC_PER_HOUR);
        hub_rig_advance(rig, 5 * USEC_PER_MINUTE);
        assert_int_equal(count_agents(), 0);

        rig->is_relay_up = true;
        hub_rig_advance(rig, USEC_PER_MINUTE);
        assert_int_equal(count_agents(), 1);
}

static void a_wait_lasts_while_a_source_can_post_unless_it_is_for_idleness(void **state) {
        add_schedule("{'name': 'a', 'in_ms': 60000}");

        waiting = (RigWait) { { rig->hub, &rig->clients[0], .is_until_idle = true } };
        engine_wait(e, &waiting.waiter);
        assert_true(waiting.is_answered);

        hub_rig_wait(rig, 0, NULL, &waiting);
        assert_false(waiting.is_answered);
        engine_delete_schedule(e, TAILQ_FIRST(&rig->hub->schedules));
        assert_true(waiting.is_answered);
}

static void an_envelope_that_comes_again_is_skipped_even_after_a_restart(void **state) {
        add_hook("{'name': 'ci'}");
        pull(1, 2, "", "body", 0);
        restart();
        pull(1, 3, "", "body", 0);
        hub_rig_restart(rig);
        pull(1, 3, "", "body", 0);

        assert_int_equal(rig->hub->n_inbox, 3);
        for (uint64_t number = 1; number <= 3; number++)
                assert_int_equal(take_event().number, number);
}

static void
a_full_inbox_leaves_envelopes_at_the_relay_and_only_delivered_events_are_forgotten(void **state) {
        add_hook("{'name': 'ci'}");
        pull(1, 1200, "", "body", 0);
        assert_int_equal(the_hook()->cursor, 1000);
        assert_int_equal(hook_room(e, the_hook()), 0);

        for (uint64_t number = 1; number <= 300; number++)
                assert_int_equal(take_event().number, number);
        restart();
        assert_int_equal(rig->hub->n_consumed_events, EVENTS_KEPT);
        assert_int_equal(hook_room(e, the_hook()), 300);
        assert_int_equal(take_event().number, 301);
}

static void a_hook_has_one_agent_at_work_and_skips_no_envelope(void **state) {
        add_hook("{'name': 'ci', 'prompt': 'work'}");
        pull(1, 1, "ping", "{}", 0);
        assert_int_equal(count_agents(), 0);

        for (size_t n = 1; n <= 3; n++) {
                pull(1, 4, "push", "{}", 0);
                pull(1, 4, "push", "{}", 0);
                assert_int_equal(count_agents(), n);
                assert_int_equal(the_hook()->cursor, n + 1);
                stop_last_agent(the_hook()->last_agent_id);
        }
}

static void a_refused_spawn_is_an_event_that_says_why_and_keeps_the_body(void **state) {
        add_hook("{'name': 'ci', 'prompt': 'work'}");
        rig->hub->usage.tokens = rig->hub->budget.max_tokens = 1;
        pull(1, 1, "", "body", 0);

        assert_int_equal(count_agents(), 0);
        assert_code(TAILQ_FIRST(&rig->hub->inbox)->reason, ERROR_BUDGET_EXCEEDED);
        assert_int_equal(TAILQ_FIRST(&rig->hub->inbox)->answer_size, strlen("body"));
}

static void filters_leave_bodies_out_and_keep_the_count_of_drops(void **state) {
        static const char *const unwanted[] = { "",
                                                "null",
                                                "[1]",
                                                "{\"run\": 1}",
                                                "{\"run\": {\"result\": null}}",
                                                "{\"run\": {\"result\": \"failure\", \"attempt\": 2}}" };
        static const char wanted[] = "{\"run\": {\"result\": \"failure\", \"attempt\": 1}}";
        uint64_t seq = 1;

        add_hook("{'name': 'ci', 'types': ['Run'], 'match': {'run.result': 'failure', 'run.attempt': '1'}}");
        for (; seq <= ELEMENTSOF(unwanted); seq++)
                pull(seq, seq, "run", unwanted[seq - 1], 1);
        pull(seq, seq, "push", wanted, 1);
        assert_int_equal(rig->hub->n_inbox, 0);

        restart();
        pull(seq + 1, seq + 1, "run", wanted, 0);
        assert_int_equal(take_event().n_dropped, seq);
        assert_int_equal(the_hook()->n_unmatched, seq);
}

static void a_hook_that_the_relay_lacks_is_made_again_unless_it_comes_from_a_backup(void **state) {
        add_hook("{'name': 'ci'}");
        pull(9, 9, "", "old relay", 0);
        engine_hook_missing(e, the_hook());
        engine_hook_registered(e, the_hook(), "https://other/hooks/1");
        pull(1, 1, "", "new relay", 0);
        assert_int_equal(take_event().number, 1);
        assert_int_equal(take_event().number, 0);
        assert_int_equal(take_event().number, 2);

        the_hook()->is_restored = true;
        engine_hook_missing(e, the_hook());
        assert_null(the_hook());
        assert_code(TAILQ_FIRST(&rig->hub->inbox)->reason, ERROR_NOT_FOUND);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(runs_that_were_missed_in_sleep_fire_once_and_keep_their_rhythm),
                TEST(a_run_fires_once_whether_or_not_a_crash_takes_its_commit),
                TEST(a_clock_that_is_set_back_repeats_no_run),
                TEST(runs_do_not_pile_up_behind_an_unread_event_or_a_working_agent),
                TEST(a_spawn_that_is_due_on_waking_waits_for_the_relay),
                TEST(a_wait_lasts_while_a_source_can_post_unless_it_is_for_idleness),
                TEST(an_envelope_that_comes_again_is_skipped_even_after_a_restart),
                TEST(a_full_inbox_leaves_envelopes_at_the_relay_and_only_delivered_events_are_forgotten),
                TEST(a_hook_has_one_agent_at_work_and_skips_no_envelope),
                TEST(a_refused_spawn_is_an_event_that_says_why_and_keeps_the_body),
                TEST(filters_leave_bodies_out_and_keep_the_count_of_drops),
                TEST(a_hook_that_the_relay_lacks_is_made_again_unless_it_comes_from_a_backup),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
