/* The hub's side of a paused command. */

#include "base/proto.h"
#include "hub-test.h"
#include "hub/petitions.h"
#include "net/grant.h"

#define TEST_OF_TURN(name) cmocka_unit_test_setup_teardown(name, start_turn, tear_down)
#define ASK_ID "0123456789abcdef0123456789abcdef"
#define INPUT "{\"command\":\"git push\"}"

static void set_keys(void) {
        e->fleet_key = ed25519_public_of(&e->approver_key);
}

static int start_turn(void **state) {
        set_up(state);
        set_keys();
        relink(1);
        hub_rig_spawn(rig, "{\"machine\":\"n0\"}");
        hub_rig_settle(rig);
        return 0;
}

/* With no @event, the node only says that it has the turn. */
static void report(unsigned node, Worker__Event *event) {
        Channel__Events events = CHANNEL__EVENTS__INIT;

        if (event)
                event->number = newest_turn()->last_event + 1;
        events.turn_id = newest_turn()->id;
        events.events = &event;
        events.n_events = event != NULL;
        engine_node_message(e, hub_rig_node(rig, node), MESSAGE(EVENTS, events, &events));
}

static void ask(unsigned node, const char *input) {
        Worker__Ask message = { PROTOBUF_C_MESSAGE_INIT(&worker__ask__descriptor),
                                ASK_ID,
                                "Bash",
                                (char *) input,
                                "",
                                USEC_PER_MINUTE };

        report(node, &(Worker__Event) { .kind_case = WORKER__EVENT__KIND_ASK, .ask = &message });
}

static int decide(bool approves) {
        const Petition *p = TAILQ_FIRST(&e->model.petitions);
        Error error;

        return engine_decide(e, p->id, &(Decision) { petition_digest(p), approves }, &error);
}

/* Of the last verdict on the wire: 1 if it approves @input, 0 if not, and -1 if there is none. */
static int take_verdict(const char *input) {
        PausedCall call = { e->fleet_key, "n0", newest_turn()->id, ASK_ID, "Bash", input };
        Key public_key = ed25519_public_of(&e->approver_key);
        int r = -1;

        for (Message *m; (m = rig_take(&rig->to_node[0])); proto_free(m))
                if (m->kind_case == CHANNEL__MESSAGE__KIND_VERDICT)
                        r = verdict_is_signed_by(&call, proto_bytes(m->verdict->verdict->signature),
                                                 &public_key);
        return r;
}

static void an_approval_is_of_that_input_and_is_sent_until_the_worker_has_heard(void **state) {
        ask(0, INPUT);
        assert_int_equal(decide(true), 0);
        assert_int_equal(take_verdict("{\"command\":\"git push -f\"}"), 0);

        commit_and_restart();
        set_keys();
        relink(0);
        report(0, NULL);
        assert_int_equal(take_verdict(INPUT), 1);

        report(0, &(Worker__Event) { .kind_case = WORKER__EVENT__KIND_ASKED,
                                     .asked = &(Worker__Asked) { .id = ASK_ID } });
        report(0, NULL);
        assert_int_equal(take_verdict(INPUT), -1);
        assert_int_equal(e->model.n_petitions, 0);
}

static void a_verdict_that_a_cut_has_lost_is_sent_though_the_node_has_news(void **state) {
        ask(0, INPUT);
        hub_rig_cut(rig, 0);
        assert_int_equal(decide(true), 0);
        hub_rig_link(rig, 0);
        while (!hub_rig_node(rig, 0)->is_connected)
                assert_true(hub_rig_step_to_hub(rig, 0) || hub_rig_step_to_node(rig, 0));

        report(0, &(Worker__Event) { .kind_case = WORKER__EVENT__KIND_ASKED,
                                     .asked = &(Worker__Asked) { .id = "another" } });
        assert_int_equal(take_verdict(INPUT), 1);
}

static void a_grant_is_for_all_of_the_text_that_was_shown(void **state) {
        _cleanup_json_ Json *shown = json_new_object();
        Grant grant;
        Error error;

        json_set_string(shown, "machine", "n0");
        json_set(shown, "text", json_new_text(BYTES_OF("Publish\0 nothing")));

        _cleanup_free_ char *text = petition_sign(&e->approver_key, &e->fleet_key, shown, USEC_PER_HOUR);

        assert_int_equal(grant_parse(text, &grant, &error), 0);
        assert_true(grant_check(&grant, "n0", bytes_from_string("Publish"), 0, &error) < 0);
}

static void a_denial_can_be_repeated_but_not_taken_back(void **state) {
        ask(0, INPUT);
        assert_int_equal(decide(false), 0);
        assert_int_equal(decide(false), 0);
        assert_true(decide(true) < 0);
        assert_int_equal(take_verdict(INPUT), 0);
}

static void a_pause_ends_with_its_time_or_its_turn(void **state) {
        ask(0, INPUT);
        e->time_of_day += USEC_PER_MINUTE;
        assert_true(decide(true) < 0);
        engine_tick(e);
        assert_int_equal(e->model.n_petitions, 0);

        ask(0, INPUT);
        hub_rig_cut(rig, 0);
        engine_stop(e, newest_turn()->agent, ERROR_STOPPED, "Enough.");
        assert_int_equal(e->model.n_petitions, 0);
}

static void a_node_cannot_ask_for_anothers_turn_or_bury_the_owner(void **state) {
        ask(1, INPUT);
        ask(0, "\xff");
        assert_int_equal(e->model.n_petitions, 0);
        assert_int_equal(take_verdict("\xff"), 0);

        for (int i = 0; i <= ASKS_PER_TURN_MAX; i++)
                ask(0, INPUT);
        assert_int_equal(e->model.n_petitions, ASKS_PER_TURN_MAX);
        assert_int_equal(take_verdict(INPUT), 0);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST_OF_TURN(an_approval_is_of_that_input_and_is_sent_until_the_worker_has_heard),
                TEST_OF_TURN(a_verdict_that_a_cut_has_lost_is_sent_though_the_node_has_news),
                TEST_OF_TURN(a_grant_is_for_all_of_the_text_that_was_shown),
                TEST_OF_TURN(a_denial_can_be_repeated_but_not_taken_back),
                TEST_OF_TURN(a_pause_ends_with_its_time_or_its_turn),
                TEST_OF_TURN(a_node_cannot_ask_for_anothers_turn_or_bury_the_owner),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
