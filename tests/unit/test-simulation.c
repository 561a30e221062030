/* The engine and two ledgers, under every mishap in an order that a seed decides. */

#include <inttypes.h>

#include "hub-rig.h"
#include "unit.h"

#define SEEDS 300
#define STEPS 300
#define TURNS_MAX 24

/* What the caller has seen of a turn. */
typedef struct Record {
        char agent_id[AGENT_ID_SIZE];
        /* Indexed by is_superseded. */
        uint64_t seq[2];
        bool is_consumed[2];
} Record;

typedef struct World {
        HubRig *rig;
        uint64_t seed, dice;
        Record records[TURNS_MAX];
        size_t n_records;
} World;

#define require(w, condition)                                                    \
        do {                                                                     \
                if (!(condition))                                                \
                        fail_msg("Seed %" PRIu64 ": %s", (w)->seed, #condition); \
        } while (false)

static void spawn(World *w) {
        static const char *const constraints[] = { NULL, NULL, "{\"machine\":\"n1\"}",
                                                   "{\"timeout_ms\":50000}" };

        if (w->n_records == TURNS_MAX)
                return;

        const Turn *turn = hub_rig_spawn(w->rig, constraints[roll(&w->dice, ELEMENTSOF(constraints))]);
        Record *record = &w->records[w->n_records++];

        STRING_COPY(record->agent_id, turn->agent->id);
}

static Turn *turn_of(World *w, const Record *record) {
        return agent_latest_turn(must(model_agent(&w->rig->engine.model, record->agent_id)));
}

static Record *record_of(World *w, const Completion *c) {
        Record *record = w->records;

        while (!streq(record->agent_id, c->turn->agent->id))
                require(w, ++record < w->records + w->n_records);
        return record;
}

static void collect(World *w, bool acknowledges) {
        unsigned client = roll(&w->dice, 2);
        HubRig *rig = w->rig;
        RigWait wait;

        hub_rig_wait(rig, client, NULL, &wait);
        if (!wait.is_answered)
                engine_end_wait(&rig->engine, &wait.waiter, true);
        hub_rig_commit(rig);

        for (size_t i = 0; i < wait.batch.n; i++) {
                const Completion *c = wait.batch.completions[i];
                Record *record = record_of(w, c);
                uint64_t earlier = EXCHANGE(record->seq[c->is_superseded], c->seq);

                require(w, !record->is_consumed[c->is_superseded]);
                require(w, earlier == (wait.batch.is_redelivered[i] ? c->seq : 0));
                if (acknowledges)
                        engine_acknowledge(&rig->engine, rig->hub, c->seq);
                record->is_consumed[c->is_superseded] = acknowledges;
        }
        hub_rig_commit(rig);
}

static void work(World *w, NodeRig *node, bool is_last_call) {
        for (FakeWorker *worker = node->workers; worker < node->workers + node->n_workers; worker++) {
                if (!worker->is_alive)
                        continue;

                unsigned choice = is_last_call ? 0 : roll(&w->dice, 12);
                if (choice < 4)
                        fake_worker_finish(worker);
                else if (choice < 11)
                        fake_worker_say(worker, "x");
                else
                        worker->is_alive = false;
        }
}

static void crash_node(World *w, unsigned node) {
        static const Restart ways[] = { RESTART_PROCESS, RESTART_PROCESS, RESTART_MACHINE, RESTART_WIPED };

        /* The commit made it to the disk, but nothing that waited for it was done. */
        if (roll(&w->dice, 2))
                rig_commit(w->rig->nodes[node]->db);
        hub_rig_cut(w->rig, node);
        node_rig_restart(w->rig->nodes[node], ways[roll(&w->dice, ELEMENTSOF(ways))]);
}

static void suffer(World *w, unsigned node) {
        HubRig *rig = w->rig;

        switch (roll(&w->dice, 6)) {
        case 0:
                return hub_rig_cut(rig, node);
        case 1:
                return crash_node(w, node);
        case 2:
                return hub_rig_restart(rig);
        case 3:
                /* Unannounced, so that dispatches are refused. */
                rig->nodes[node]->offer.max_agents = 1 + roll(&w->dice, 3);
                return;
        case 4:
                return hub_rig_client_gone(rig, node);
        default:
                return hub_rig_advance(rig, roll(&w->dice, 40) * USEC_PER_SEC);
        }
}

static void step(World *w) {
        unsigned node = roll(&w->dice, RIG_NODES), choice = roll(&w->dice, 100);
        HubRig *rig = w->rig;

        if (choice < 30)
                hub_rig_step_to_node(rig, node);
        else if (choice < 60)
                hub_rig_step_to_hub(rig, node);
        else if (choice < 66)
                spawn(w);
        else if (choice < 68 && w->n_records > 0)
                engine_stop(&rig->engine, turn_of(w, &w->records[roll(&w->dice, w->n_records)])->agent,
                            ERROR_STOPPED, "enough");
        else if (choice < 76)
                work(w, rig->nodes[node], false);
        else if (choice < 81)
                collect(w, roll(&w->dice, 2));
        else if (choice < 90)
                suffer(w, node);
        else if (!rig->is_linked[node])
                hub_rig_link(rig, node);
}

/* Once nothing more goes wrong, everything must end without any further timeout or reconnection. */
static void heal(World *w) {
        for (unsigned node = 0; node < RIG_NODES; node++) {
                hub_rig_client_gone(w->rig, node);
                if (!w->rig->is_linked[node])
                        hub_rig_link(w->rig, node);
        }
        for (int round = 0; round <= TURNS_MAX; round++) {
                hub_rig_advance(w->rig, 1);
                hub_rig_settle(w->rig);
                for (unsigned node = 0; node < RIG_NODES; node++)
                        work(w, w->rig->nodes[node], true);
        }
        collect(w, true);
}

static void audit(World *w) {
        uint64_t n_completions = 0;

        for (const Record *record = w->records; record < w->records + w->n_records; record++) {
                const Turn *turn = turn_of(w, record);
                uint64_t n_launches = 0, n_events = 0;

                for (unsigned node = 0; node < RIG_NODES; node++) {
                        const FakeWorker *worker = node_rig_worker(w->rig->nodes[node], record->agent_id);

                        n_launches += worker ? worker->n_launches : 0;
                        n_events += worker ? worker->n_events : 0;
                }
                require(w, n_launches <= 1);
                require(w, record->is_consumed[0] && !turn->is_owed);
                require(w, record->is_consumed[1] == (turn->late_outcome != NULL));
                if (turn->outcome->state == WORKER__STATE__STATE_COMPLETED)
                        require(w, turn->outcome->answer_size == n_events - 1);
                n_completions += 1 + record->is_consumed[1];
        }
        require(w, w->rig->hub->last_seq == n_completions);
}

static void every_turn_runs_at_most_once_and_is_delivered_exactly_once(void **state) {
        for (uint64_t seed = 1; seed <= SEEDS; seed++) {
                World w = { hub_rig_new(2), seed, seed };

                for (int i = 0; i < STEPS; i++)
                        step(&w);
                heal(&w);
                audit(&w);
                hub_rig_free(w.rig);
        }
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_turn_runs_at_most_once_and_is_delivered_exactly_once),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
