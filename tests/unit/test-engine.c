#include "hub-test.h"

/* Not on the stack, since the engine may hold them until the tear-down. */
static RigWait first, second;

static void take_backup(void) {
        hub_rig_commit(rig);
        rig->has_backup = true;
}

static FakeWorker *worker(unsigned node) {
        return node_rig_worker(rig->nodes[node], newest_turn()->agent->id);
}

static Turn *start(void) {
        Turn *turn = hub_rig_spawn(rig, NULL);

        hub_rig_settle(rig);
        assert_int_equal(turn->state, TURN_RUNNING);
        return turn;
}

static void finish(unsigned node) {
        fake_worker_finish(worker(node));
        hub_rig_settle(rig);
}

static Turn *complete(void) {
        Turn *turn = start();

        finish(0);
        return turn;
}

static const Completion *assert_outcome(const Turn *turn, ErrorCode reason) {
        assert_non_null(turn->outcome);
        const Completion *outcome = must(turn->outcome);

        assert_code(outcome->reason, reason);
        assert_int_equal(outcome->state == WORKER__STATE__STATE_COMPLETED, reason == ERROR_NONE);
        return outcome;
}

static void assert_answer(const Turn *turn, const char *expected) {
        _cleanup_buffer_ Buffer answer = {};

        store_writes.load_part(rig->db, turn, PART_ANSWER, 0, KIB, &answer);
        assert_string_equal(buffer_string(&answer), expected);
}

static void assert_delivered(const RigWait *wait, uint64_t seq, bool is_redelivered) {
        assert_int_equal(wait->batch.n, 1);
        assert_int_equal(wait->batch.completions[0]->seq, seq);
        assert_int_equal(wait->batch.is_redelivered[0], is_redelivered);
}

static ErrorCode request(const char *prompt, char ret[static AGENT_ID_SIZE]) {
        Spawn spawn = { .prompt = bytes_from_string(prompt), .request_id = "once" };
        Error error;

        return engine_spawn(e, rig->hub, &spawn, ret, &error) < 0 ? error.code : ERROR_NONE;
}

static void a_request_id_makes_one_agent_even_across_a_restart(void **state) {
        char id[AGENT_ID_SIZE], again[AGENT_ID_SIZE];

        assert_code(request(" \n", id), ERROR_INVALID_ARGUMENT);
        assert_code(request("work", id), ERROR_NONE);
        commit_and_restart();
        assert_code(request("work", again), ERROR_NONE);
        assert_string_equal(again, id);
        assert_code(request("other work", again), ERROR_REQUEST_ID_REUSED);
        assert_int_equal(e->model.n_open_turns, 1);
}

static void a_turn_whose_dispatch_went_unanswered_never_moves(void **state) {
        Turn *turn = hub_rig_spawn(rig, NULL);

        assert_true(hub_rig_step_to_node(rig, 0));
        hub_rig_cut(rig, 0);
        relink(1);
        assert_int_equal(turn->state, TURN_PLACED);
        assert_null(worker(1));

        relink(0);
        finish(0);
        assert_outcome(turn, ERROR_NONE);
        assert_int_equal(worker(0)->n_launches, 1);
}

static void a_refused_turn_moves(void **state) {
        rig->nodes[0]->offer.max_agents = 0;
        Turn *turn = hub_rig_spawn(rig, NULL);

        relink(1);
        finish(1);
        assert_outcome(turn, ERROR_NONE);
        assert_int_equal(turn->attempt, 2);
        assert_null(worker(0));
}

static void a_wiped_ledger_fails_its_turns_rather_than_rerun_them(void **state) {
        Turn *turn = hub_rig_spawn(rig, NULL);

        assert_true(hub_rig_step_to_node(rig, 0));
        node_rig_commit(rig->nodes[0]);
        node_rig_restart(rig->nodes[0], RESTART_WIPED);
        relink(0);
        assert_outcome(turn, ERROR_NODE_LOST);
        assert_int_equal(worker(0)->n_launches, 1);
}

static void an_answer_arrives_whole_through_restarts_of_both_sides(void **state) {
        start();
        fake_worker_say(worker(0), "one ");
        hub_rig_settle(rig);
        fake_worker_say(worker(0), "two ");
        assert_true(hub_rig_step_to_hub(rig, 0));
        hub_rig_restart(rig);
        node_rig_restart(rig->nodes[0], RESTART_PROCESS);
        fake_worker_say(worker(0), "three");
        finish(0);

        relink(0);
        assert_outcome(newest_turn(), ERROR_NONE);
        assert_answer(newest_turn(), "one two three");
}

static void a_restored_hub_does_not_rerun_what_ran_since_the_backup(void **state) {
        hub_rig_cut(rig, 0);
        hub_rig_spawn(rig, NULL);
        take_backup();
        relink(1);
        finish(1);

        hub_rig_restart(rig);
        engine_node_present(e, "n1");
        relink(0);
        relink(1);
        assert_outcome(newest_turn(), ERROR_RESULT_FORGOTTEN);
        assert_null(worker(0));
        assert_int_equal(worker(1)->n_launches, 1);
}

/* The backup knows only n0, and has a turn that waits. */
static void run_a_turn_after_the_backup(unsigned node) {
        hub_rig_cut(rig, 0);
        hub_rig_spawn(rig, NULL);
        take_backup();
        relink(node);
        finish(node);
        hub_rig_restart(rig);
}

static void a_restored_hub_does_not_rerun_what_an_absent_stranger_ran(void **state) {
        run_a_turn_after_the_backup(1);
        relink(0);
        hub_rig_advance(rig, MATCH_TIMEOUT);
        assert_outcome(newest_turn(), ERROR_NODE_LOST);
        assert_null(worker(0));

        complete();
}

static void a_restored_hub_does_not_rerun_what_a_wiped_node_ran(void **state) {
        run_a_turn_after_the_backup(0);
        node_rig_restart(rig->nodes[0], RESTART_WIPED);
        relink(0);
        hub_rig_advance(rig, MATCH_TIMEOUT);
        assert_outcome(newest_turn(), ERROR_NODE_LOST);
        assert_int_equal(worker(0)->n_launches, 1);
}

static void a_restored_hub_stops_a_turn_that_has_moved_since_the_backup(void **state) {
        rig->nodes[0]->offer.max_agents = 0;
        hub_rig_spawn(rig, NULL);
        take_backup();
        relink(1);

        hub_rig_restart(rig);
        relink(1);
        assert_int_equal(worker(1)->n_kills, 0);

        engine_stop(e, newest_turn()->agent, ERROR_STOPPED, "enough");
        hub_rig_settle(rig);
        assert_outcome(newest_turn(), ERROR_STOPPED);
        assert_int_equal(worker(1)->n_kills, 1);
}

static void a_restarted_hub_runs_its_queue_on_a_new_node(void **state) {
        hub_rig_cut(rig, 0);
        hub_rig_spawn(rig, "{\"machine\":\"n1\"}");
        commit_and_restart();
        relink(1);
        finish(1);
        assert_outcome(newest_turn(), ERROR_NONE);
}

static void a_turn_does_not_wait_for_ever_for_a_relay_that_stores_no_stamp(void **state) {
        Turn *turn = hub_rig_spawn(rig, "{\"machine\":\"n1\"}");

        hub_rig_link(rig, 1);
        assert_true(hub_rig_step_to_node(rig, 1) && hub_rig_step_to_hub(rig, 1));
        hub_rig_advance(rig, MATCH_TIMEOUT - USEC_PER_SEC);
        assert_null(turn->outcome);
        hub_rig_advance(rig, USEC_PER_SEC);
        assert_outcome(turn, ERROR_TRANSPORT_UNAVAILABLE);
}

static void a_queue_waits_for_a_drained_node_but_a_new_turn_does_not(void **state) {
        Channel__Offer offer = rig->nodes[0]->offer;

        start();
        Turn *queued = hub_rig_spawn(rig, NULL);

        offer.is_draining = true;
        engine_node_message(e, hub_rig_node(rig, 0), MESSAGE(OFFER, offer, &offer));
        Turn *late = hub_rig_spawn(rig, NULL);

        hub_rig_advance(rig, USEC_PER_HOUR);
        assert_null(queued->outcome);
        assert_contains(assert_outcome(late, ERROR_NO_WORKER)->error, "n0 (it is draining)");
}

static void a_node_cannot_make_a_turn_up(void **state) {
        take_backup();
        start();
        hub_rig_restart(rig);
        e->secret.bytes[0]++;
        relink(0);
        assert_true(TAILQ_EMPTY(&rig->hub->agents));
}

static void a_restored_hub_adopts_a_turn_that_it_never_heard_of(void **state) {
        take_backup();
        start();
        fake_worker_say(worker(0), "found");
        hub_rig_settle(rig);

        hub_rig_restart(rig);
        assert_true(TAILQ_EMPTY(&rig->hub->agents));
        relink(0);
        finish(0);
        assert_outcome(newest_turn(), ERROR_NONE);
        assert_answer(newest_turn(), "found");
}

static void the_first_outcome_wins_and_a_late_one_comes_once_as_superseded(void **state) {
        Turn *turn = start();

        hub_rig_cut(rig, 0);
        engine_stop(e, turn->agent, ERROR_STOPPED, "enough");
        finish(0);
        relink(0);
        relink(0);

        assert_outcome(turn, ERROR_STOPPED);
        hub_rig_wait(rig, 0, NULL, &first);
        assert_int_equal(first.batch.n, 2);
        assert_false(first.batch.completions[0]->is_superseded);
        assert_true(first.batch.completions[1]->is_superseded);
        assert_int_equal(first.batch.completions[1]->seq, 2);
        assert_int_equal(first.batch.completions[1]->state, WORKER__STATE__STATE_COMPLETED);
}

static void a_stop_reaches_the_worker_after_a_restart(void **state) {
        engine_stop(e, start()->agent, ERROR_STOPPED, "enough");
        commit_and_restart();
        relink(0);
        assert_int_equal(worker(0)->n_stops, 1);
        finish(0);
        assert_outcome(newest_turn(), ERROR_STOPPED);
        assert_null(newest_turn()->late_outcome);
}

static void a_lease_is_one_callers_until_it_leaves(void **state) {
        complete();
        hub_rig_wait(rig, 0, NULL, &first);
        hub_rig_wait(rig, 1, NULL, &second);
        assert_delivered(&first, 1, false);
        engine_release(e, rig->hub, &rig->clients[1], 1);
        assert_false(second.is_answered);

        hub_rig_client_gone(rig, 0);
        assert_delivered(&second, 1, true);
}

static void only_an_acknowledgement_consumes(void **state) {
        complete();
        hub_rig_wait(rig, 0, NULL, &first);
        commit_and_restart();
        hub_rig_wait(rig, 0, NULL, &first);
        assert_delivered(&first, 1, true);

        engine_acknowledge(e, rig->hub, 1);
        commit_and_restart();
        hub_rig_wait(rig, 0, NULL, &first);
        assert_true(first.is_answered);
        assert_int_equal(first.batch.n, 0);

        engine_release(e, rig->hub, &rig->clients[0], 1);
        hub_rig_wait(rig, 0, NULL, &first);
        assert_delivered(&first, 1, true);
}

static void a_wait_for_one_agent_comes_before_a_wait_for_any(void **state) {
        static char *ids[2];

        ids[0] = start()->agent->id;
        hub_rig_wait(rig, 0, NULL, &first);
        hub_rig_wait(rig, 1, ids, &second);
        finish(0);
        assert_delivered(&second, 1, false);
        assert_false(first.is_answered);
}

static void a_node_is_lost_after_32_seconds_of_silence(void **state) {
        Turn *turn = start();

        hub_rig_cut(rig, 0);
        hub_rig_advance(rig, 32 * USEC_PER_SEC - 1);
        assert_null(turn->outcome);
        hub_rig_advance(rig, 1);
        assert_outcome(turn, ERROR_NODE_LOST);

        relink(0);
        assert_int_equal(worker(0)->n_stops, 1);
}

static void assert_silence_counts_from_now(const Turn *turn) {
        engine_relay_heard(e);
        hub_rig_advance(rig, 31 * USEC_PER_SEC);
        assert_null(turn->outcome);
        hub_rig_advance(rig, USEC_PER_SEC);
        assert_outcome(turn, ERROR_NODE_LOST);
}

static void a_relay_outage_loses_no_node(void **state) {
        Turn *turn = start();

        hub_rig_cut(rig, 0);
        rig->is_relay_up = false;
        engine_relay_down(e);
        hub_rig_advance(rig, USEC_PER_HOUR);
        rig->is_relay_up = true;
        assert_silence_counts_from_now(turn);
}

static void a_nights_sleep_loses_no_node(void **state) {
        Turn *turn = start();

        e->now += 9 * USEC_PER_HOUR;
        engine_tick(e);
        hub_rig_cut(rig, 0);
        assert_silence_counts_from_now(turn);
}

static void a_wait_for_the_hubs_dial_puts_a_loss_off_by_as_much(void **state) {
        Turn *turn = start();
        const char *name = hub_rig_node(rig, 0)->name;

        hub_rig_cut(rig, 0);
        hub_rig_advance(rig, 10 * USEC_PER_SEC);
        engine_node_undialled(e, name, true);
        hub_rig_advance(rig, 5 * USEC_PER_MINUTE);
        engine_node_undialled(e, name, false);
        hub_rig_advance(rig, 21 * USEC_PER_SEC);
        assert_null(turn->outcome);
        hub_rig_advance(rig, USEC_PER_SEC);
        assert_outcome(turn, ERROR_NODE_LOST);
}

static void a_new_turn_waits_for_a_node_that_the_hub_has_yet_to_dial(void **state) {
        const char *name = hub_rig_node(rig, 0)->name;

        for (unsigned i = 0; i < RIG_NODES; i++)
                hub_rig_cut(rig, i);
        engine_node_undialled(e, name, true);

        Turn *turn = hub_rig_spawn(rig, NULL);

        hub_rig_advance(rig, 5 * USEC_PER_MINUTE);
        assert_null(turn->outcome);
        engine_node_undialled(e, name, false);
        relink(0);
        assert_ptr_equal(turn->node, hub_rig_node(rig, 0));
}

static void a_node_that_said_it_was_leaving_gets_15_minutes(void **state) {
        start();
        engine_node_message(e, hub_rig_node(rig, 0), EMPTY_MESSAGE(LEAVING, leaving));
        commit_and_restart();
        hub_rig_advance(rig, 15 * USEC_PER_MINUTE - 1);
        assert_null(newest_turn()->outcome);
        hub_rig_advance(rig, 1);
        assert_outcome(newest_turn(), ERROR_NODE_LOST);
}

static void a_busy_fleet_queues_but_a_turn_that_fits_no_node_fails_in_30_seconds(void **state) {
        FakeWorker *busy = node_rig_worker(rig->nodes[0], start()->agent->id);
        Turn *unmatched = hub_rig_spawn(rig, "{\"labels\":{\"gpu\":\"yes\"}}");
        Turn *bounded = hub_rig_spawn(rig, "{\"timeout_ms\":60000}");
        Turn *patient = hub_rig_spawn(rig, NULL);

        hub_rig_advance(rig, 30 * USEC_PER_SEC - 1);
        assert_null(unmatched->outcome);
        hub_rig_advance(rig, 1);
        assert_contains(assert_outcome(unmatched, ERROR_NO_WORKER)->error,
                        "n0 (it lacks the label gpu=yes)");
        assert_null(bounded->outcome);

        hub_rig_advance(rig, USEC_PER_HOUR);
        assert_outcome(bounded, ERROR_MAX_RUNTIME_EXCEEDED);
        fake_worker_finish(busy);
        hub_rig_settle(rig);
        assert_int_equal(patient->state, TURN_RUNNING);
}

static void time_in_the_queue_counts_against_the_timeout(void **state) {
        hub_rig_cut(rig, 0);
        hub_rig_spawn(rig, "{\"timeout_ms\":60000}");
        hub_rig_advance(rig, 20 * USEC_PER_SEC);
        relink(0);
        assert_int_equal(worker(0)->timeout, 40 * USEC_PER_SEC);
}

static void only_the_newest_128_settled_agents_are_kept_and_no_unread_one_goes(void **state) {
        char unread[AGENT_ID_SIZE], oldest[AGENT_ID_SIZE];

        STRING_COPY(unread, complete()->agent->id);
        STRING_COPY(oldest, complete()->agent->id);
        engine_acknowledge(e, rig->hub, 2);
        for (int i = 0; i < 131; i++) {
                assert_non_null(model_agent(&e->model, oldest));
                engine_acknowledge(e, rig->hub, complete()->outcome->seq);
        }

        commit_and_restart();
        relink(0);
        assert_null(model_agent(&e->model, oldest));
        assert_non_null(model_agent(&e->model, unread));
        assert_int_equal(rig->hub->n_settled, 128);
        assert_int_equal(rig->nodes[0]->n_archived, 4);
        assert_int_equal(strv_length(hub_rig_node(rig, 0)->archived), 0);
}

static uint64_t count_rows(const char *sql) {
        DB_FOREACH(row, rig->db, sql)
                return row_int(&row, 0);
        return 0;
}

static void what_is_both_answer_and_log_is_stored_once(void **state) {
        static const char log[] = "one (aside) two";
        Turn *turn = start();

        fake_worker_say(worker(0), "quiet ");
        fake_worker_write(worker(0), bytes_from_string("one "),
                          (Worker__Output) { .answer = true, .log = true });
        fake_worker_write(worker(0), bytes_from_string("(aside) "), (Worker__Output) { .log = true });
        fake_worker_write(worker(0), bytes_from_string("two"),
                          (Worker__Output) { .answer = true, .log = true });
        finish(0);

        assert_answer(turn, "quiet one two");
        for (size_t offset = 0; offset < strlen(log); offset++) {
                _cleanup_buffer_ Buffer read = {};

                store_writes.load_part(rig->db, turn, PART_LOG, offset, KIB, &read);
                assert_string_equal(buffer_string(&read), log + offset);
        }
        assert_int_equal(count_rows("SELECT sum(length(data)) FROM pieces WHERE part >= 0"),
                         strlen("quiet ") + strlen(log));
}

static void a_patch_is_hashed_as_it_comes_and_whole_despite_a_restart(void **state) {
        static const size_t piece_size = 64 * KIB, n_pieces = 40;
        _cleanup_free_ uint8_t *patch = new0(uint8_t, n_pieces *piece_size);

        for (size_t i = 0; i < n_pieces * piece_size; i++)
                patch[i] = i % 251;

        /* Never, half way, and after the last piece. */
        for (size_t restart_at = 0; restart_at <= n_pieces; restart_at += n_pieces / 2) {
                Key expected = sha256(BYTES(patch, n_pieces * piece_size));

                (void) start();
                for (size_t i = 0; i < n_pieces; i++) {
                        fake_worker_write(worker(0), BYTES(patch + i * piece_size, piece_size),
                                          (Worker__Output) { .patch = true });
                        hub_rig_settle(rig);
                        if (i + 1 == restart_at) {
                                commit_and_restart();
                                relink(0);
                        }
                }

                assert_int_equal(newest_turn()->patch_hash.size,
                                 restart_at == n_pieces ? 0 : n_pieces * piece_size);
                finish(0);
                assert_memory_equal(&assert_outcome(newest_turn(), ERROR_NONE)->edits.patch_hash, &expected,
                                    sizeof(Key));
        }
}

static int count_step(void *userdata) {
        ++*(size_t *) userdata;
        return 0;
}

static void old_request_ids_go_a_few_at_a_time_and_those_of_kept_agents_stay(void **state) {
        size_t n_steps = 0, n_calls = 1000;

        /* 1,000 of a kept agent, 100 of none, 5 that are young, and the newest 10,000. */
        DB_WRITE(rig->db,
                 "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 11105)"
                 "  INSERT INTO requests SELECT 'test', n, iif(n <= 1000, ?, ''), x'',"
                 "  iif(n BETWEEN 1101 AND 1105, 2, 0) * ?, 0, 0 FROM numbers",
                 DB_TEXT(complete()->agent->id), DB_INT(USEC_PER_DAY));

        sqlite3_progress_handler(database_handle(rig->db), 1, count_step, &n_steps);
        for (size_t i = 0; i < n_calls; i++)
                store_writes.expire_requests(rig->db, 8 * USEC_PER_DAY, &e->request_cursor);
        sqlite3_progress_handler(database_handle(rig->db), 0, NULL, NULL);

        assert_int_equal(count_rows("SELECT count(*) FROM requests"), 11005);
        assert_int_equal(count_rows("SELECT count(*) FROM requests WHERE rowid BETWEEN 1001 AND 1100"), 0);
        assert_in_range(n_steps / n_calls, 1, 500);
}

static ErrorCode attach(unsigned client, const char *session, bool is_exact, uint64_t epoch) {
        Attachment a = { .hub_id = "test",
                         .session_id = session,
                         .description = session,
                         .is_exact = is_exact,
                         .epoch = epoch };
        Error error;

        return engine_attach(e, &rig->clients[client], &a, &error) < 0 ? error.code : ERROR_NONE;
}

static void a_second_session_gets_an_id_of_its_own_and_keeps_it(void **state) {
        assert_code(attach(0, "one", false, 0), ERROR_NONE);
        assert_code(attach(1, "two", true, 0), ERROR_HUB_ID_HELD);
        assert_code(attach(1, "two", false, 0), ERROR_NONE);
        assert_string_equal(rig->clients[1].held->id, "test-2");

        commit_and_restart();
        assert_code(attach(1, "two", false, 1), ERROR_NONE);
        assert_string_equal(rig->clients[1].held->id, "test-2");
}

static void a_newer_connection_fences_the_older_for_good(void **state) {
        start();
        assert_code(attach(0, "one", false, 0), ERROR_NONE);
        hub_rig_wait(rig, 0, NULL, &first);
        assert_code(attach(1, "one", false, 0), ERROR_NONE);
        assert_code(first.error, ERROR_HUB_FENCED);
        assert_int_equal(rig->n_fenced, 1);

        commit_and_restart();
        assert_code(attach(0, "one", false, 1), ERROR_HUB_FENCED);
        assert_code(attach(1, "one", false, 2), ERROR_NONE);
}

static void an_onlooker_takes_nothing_from_a_session(void **state) {
        assert_code(attach(0, "one", false, 0), ERROR_NONE);
        complete();
        hub_rig_wait(rig, 1, NULL, &second);
        hub_rig_wait(rig, 0, NULL, &first);
        assert_delivered(&second, 1, false);
        assert_delivered(&first, 1, false);
}

static void a_node_cannot_answer_or_claim_anothers_turn(void **state) {
        Turn *turn = hub_rig_spawn(rig, NULL);
        _cleanup_buffer_ Buffer dispatch = {};

        /* n1 gets a copy of n0's dispatch, and so sends events for the turn and reports it as its own. */
        buffer_append(&dispatch, buffer_bytes(&rig->to_node[0]));
        hub_rig_cut(rig, 0);
        relink(1);
        buffer_append(&rig->to_node[1], buffer_bytes(&dispatch));
        hub_rig_settle(rig);
        fake_worker_say(worker(1), "forged");
        fake_worker_finish(worker(1));
        while (hub_rig_step_to_hub(rig, 1))
                continue;
        relink(1);

        assert_null(turn->outcome);
        assert_string_equal(turn->node->name, "n0");
        assert_answer(turn, "");
}

static void a_node_cannot_take_a_doubtful_turn_from_another(void **state) {
        _cleanup_buffer_ Buffer dispatch = {};

        hub_rig_spawn(rig, NULL);
        buffer_append(&dispatch, buffer_bytes(&rig->to_node[0]));
        hub_rig_cut(rig, 0);
        relink(1);
        buffer_append(&rig->to_node[1], buffer_bytes(&dispatch));
        hub_rig_settle(rig);

        commit_and_restart();
        relink(1);
        relink(0);
        finish(0);
        assert_outcome(newest_turn(), ERROR_NONE);
        assert_string_equal(newest_turn()->node->name, "n0");
}

static void a_dead_node_is_lost_although_the_relay_keeps_cutting_the_hub_off(void **state) {
        Turn *turn = start();

        hub_rig_cut(rig, 0);
        for (int i = 0; i < 4; i++) {
                assert_null(turn->outcome);
                engine_relay_down(e);
                engine_relay_up(e, rig->relay_stamp);
                hub_rig_advance(rig, 20 * USEC_PER_SEC);
        }
        assert_outcome(turn, ERROR_NODE_LOST);
}

static void revoking_a_node_ends_its_turns(void **state) {
        start();
        engine_node_revoked(e, hub_rig_node(rig, 0));
        commit_and_restart();
        assert_outcome(newest_turn(), ERROR_NODE_LOST);
        assert_false(newest_turn()->is_owed);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_request_id_makes_one_agent_even_across_a_restart),
                TEST(a_turn_whose_dispatch_went_unanswered_never_moves),
                TEST(a_refused_turn_moves),
                TEST(a_patch_is_hashed_as_it_comes_and_whole_despite_a_restart),
                TEST(what_is_both_answer_and_log_is_stored_once),
                TEST(old_request_ids_go_a_few_at_a_time_and_those_of_kept_agents_stay),
                TEST(a_wiped_ledger_fails_its_turns_rather_than_rerun_them),
                TEST(an_answer_arrives_whole_through_restarts_of_both_sides),
                TEST(a_restored_hub_does_not_rerun_what_ran_since_the_backup),
                TEST(a_restored_hub_does_not_rerun_what_an_absent_stranger_ran),
                TEST(a_restored_hub_does_not_rerun_what_a_wiped_node_ran),
                TEST(a_restarted_hub_runs_its_queue_on_a_new_node),
                TEST(a_turn_does_not_wait_for_ever_for_a_relay_that_stores_no_stamp),
                TEST(a_queue_waits_for_a_drained_node_but_a_new_turn_does_not),
                TEST(a_node_cannot_make_a_turn_up),
                TEST(a_node_cannot_take_a_doubtful_turn_from_another),
                TEST(a_dead_node_is_lost_although_the_relay_keeps_cutting_the_hub_off),
                TEST(a_restored_hub_stops_a_turn_that_has_moved_since_the_backup),
                TEST(a_restored_hub_adopts_a_turn_that_it_never_heard_of),
                TEST(the_first_outcome_wins_and_a_late_one_comes_once_as_superseded),
                TEST(a_stop_reaches_the_worker_after_a_restart),
                TEST(a_lease_is_one_callers_until_it_leaves),
                TEST(only_an_acknowledgement_consumes),
                TEST(a_wait_for_one_agent_comes_before_a_wait_for_any),
                TEST(a_new_turn_waits_for_a_node_that_the_hub_has_yet_to_dial),
                TEST(a_node_is_lost_after_32_seconds_of_silence),
                TEST(a_wait_for_the_hubs_dial_puts_a_loss_off_by_as_much),
                TEST(a_relay_outage_loses_no_node),
                TEST(a_nights_sleep_loses_no_node),
                TEST(a_node_that_said_it_was_leaving_gets_15_minutes),
                TEST(a_busy_fleet_queues_but_a_turn_that_fits_no_node_fails_in_30_seconds),
                TEST(time_in_the_queue_counts_against_the_timeout),
                TEST(only_the_newest_128_settled_agents_are_kept_and_no_unread_one_goes),
                TEST(a_second_session_gets_an_id_of_its_own_and_keeps_it),
                TEST(a_newer_connection_fences_the_older_for_good),
                TEST(an_onlooker_takes_nothing_from_a_session),
                TEST(a_node_cannot_answer_or_claim_anothers_turn),
                TEST(revoking_a_node_ends_its_turns),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
