#include "conversation.h"
#include "fuzz.h"
#include "hub/monitors.h"

static uint8_t n_draws;

/* The linker's --wrap puts this in place of getentropy(). */
int __wrap_getentropy(void *buffer, size_t size);
int __wrap_getentropy(void *buffer, size_t size) {
        memset(buffer, ++n_draws, size);
        return 0;
}

static void start_monitor(HubRig *rig) {
        _cleanup_json_ Json *definition = json_new_object();
        Monitor *monitor;
        Error error;

        json_set_string(definition, "name", "m");
        json_set_string(definition, "command", "watch");
        rig_check(engine_start_monitor(&rig->engine, rig->hub, definition, &monitor, &error), &error);
        hub_rig_settle(rig);
}

HubRig *conversation_start(void) {
        n_draws = 0;

        HubRig *rig = hub_rig_new(2);

        hub_rig_link(rig, 0);
        hub_rig_spawn(rig, NULL);
        hub_rig_settle(rig);
        start_monitor(rig);
        hub_rig_spawn(rig, "{\"timeout_ms\":60000}");
        hub_rig_spawn(rig, NULL);
        return rig;
}

static void record(HubRig *rig, bool to_hub) {
        Buffer *wire = to_hub ? &rig->nodes[0]->to_hub[0] : &rig->to_node[0];

        do {
                node_rig_commit(rig->nodes[0]);
                if (wire->size > 0)
                        fuzz_add_seed(buffer_bytes(wire));
        } while (hub_rig_step_to_hub(rig, 0) || hub_rig_step_to_node(rig, 0));
}

void conversation_make_seeds(bool to_hub) {
        HubRig *rig = conversation_start();
        FakeWorker *worker = &rig->nodes[0]->workers[0];

        rig->nodes[0]->offer.max_agents = 1;
        fake_worker_say(worker, "answer");
        fake_worker_print(&rig->nodes[0]->workers[1], "line\n");
        record(rig, to_hub);
        engine_stop(&rig->engine, model_agent(&rig->engine.model, worker->agent_id), ERROR_STOPPED,
                    "enough");
        record(rig, to_hub);
        hub_rig_restart(rig);
        hub_rig_link(rig, 0);
        fake_worker_finish(worker);
        record(rig, to_hub);
        hub_rig_free(rig);
}

Message *conversation_next(Buffer *frames) {
        Message *message = NULL;

        (void) frame_take(frames, MIB, &channel__message__descriptor, &message);
        return message;
}

void conversation_end(HubRig *rig) {
        hub_rig_settle(rig);
        hub_rig_advance(rig, USEC_PER_MINUTE);
        hub_rig_commit(rig);
        hub_rig_restart(rig);
        node_rig_restart(rig->nodes[0], RESTART_PROCESS);
        hub_rig_link(rig, 0);
        hub_rig_settle(rig);

        for (size_t i = 0; i < rig->nodes[0]->n_workers; i++)
                assert(rig->nodes[0]->workers[i].n_launches <= 1);
        hub_rig_free(rig);
}
