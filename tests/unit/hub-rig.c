#include "hub-rig.h"
#include "member/uplink.h"

static const char *const node_names[RIG_NODES] = { "n0", "n1" };

static unsigned number_of(const Node *node) {
        return node->name[1] - '0';
}

static void close_link(HubRig *rig, unsigned node) {
        rig->is_linked[node] = false;
        buffer_done(&rig->to_node[node]);
        node_rig_disconnect(rig->nodes[node], 0);
}

static void on_send(void *userdata, const Node *node, const Message *message) {
        HubRig *rig = userdata;

        if (rig->is_linked[number_of(node)])
                frame_pack(&rig->to_node[number_of(node)], message);
}

static void on_disconnect(void *userdata, const Node *node) {
        close_link(userdata, number_of(node));
}

static void on_answer(void *userdata, Waiter *waiter, const Batch *batch, const Error *error) {
        RigWait *wait = container_of(waiter, RigWait, waiter);

        assert(!wait->is_answered);
        wait->is_answered = true;
        if (batch)
                wait->batch = *batch;
        else
                wait->error = error->code;
}

static void on_fence(void *userdata, Client *client, const Hub *hub) {
        ((HubRig *) userdata)->n_fenced++;
}

static void ignore(void *userdata) {
}

static void ignore_agent(void *userdata, const Agent *agent) {
}

static void ignore_completion(void *userdata, const Completion *completion) {
}

static const EngineActions actions = {
        .send = on_send,
        .disconnect = on_disconnect,
        .probe_relay = ignore,
        .leave_stamp = ignore,
        .answer = on_answer,
        .fence = on_fence,
        .hooks_changed = ignore,
        .agent_changed = ignore_agent,
        .log_grew = ignore_agent,
        .completed = ignore_completion,
};

static void load(HubRig *rig, usec_t now, usec_t time_of_day) {
        Engine *e = &rig->engine;
        Error error;

        *e = (Engine) { .now = now,
                        .time_of_day = time_of_day,
                        .lost_after = LOST_AFTER_DEFAULT,
                        .writes = &store_writes,
                        .store = rig->db,
                        .actions = &actions,
                        .userdata = rig };
        model_init(&e->model);
        for (size_t i = 0; i < ELEMENTSOF(rig->clients); i++)
                client_init(&rig->clients[i]);

        rig_check(store_load(rig->db, &e->model, &error), &error);
        engine_start(e);
        rig_check(engine_hub(e, "test", &rig->hub, &error), &error);
        if (rig->is_relay_up)
                engine_relay_up(e, rig->relay_stamp);
}

void hub_rig_client_gone(HubRig *rig, unsigned client) {
        engine_client_gone(&rig->engine, &rig->clients[client], &(Error) { ERROR_STREAM_ERROR });
}

static void unload(HubRig *rig) {
        for (unsigned i = 0; i < RIG_NODES; i++)
                close_link(rig, i);
        for (unsigned i = 0; i < ELEMENTSOF(rig->clients); i++)
                hub_rig_client_gone(rig, i);
        model_done(&rig->engine.model);
        database_rollback(rig->db);
        rig->has_backup = false;
}

HubRig *hub_rig_new(unsigned slots_per_node) {
        HubRig *rig = new0(HubRig, 1);
        Error error;

        rig_check(store_open(rig_memory_directory(), &rig->db, &error), &error);
        for (unsigned i = 0; i < RIG_NODES; i++)
                rig->nodes[i] = node_rig_new(slots_per_node);
        rig->is_relay_up = true;
        load(rig, 20000 * USEC_PER_DAY, 20000 * USEC_PER_DAY);
        return rig;
}

void hub_rig_free(HubRig *rig) {
        unload(rig);
        for (unsigned i = 0; i < RIG_NODES; i++)
                node_rig_free(rig->nodes[i]);
        database_free(rig->db);
        free(rig);
}

void hub_rig_commit(HubRig *rig) {
        if (!rig->has_backup)
                rig_commit(rig->db);
}

void hub_rig_restart(HubRig *rig) {
        unload(rig);
        load(rig, rig->engine.now, rig->engine.time_of_day);
}

Node *hub_rig_node(HubRig *rig, unsigned node) {
        return model_node(&rig->engine.model, node_names[node]);
}

void hub_rig_cut(HubRig *rig, unsigned node) {
        if (rig->is_linked[node])
                engine_node_disconnected(&rig->engine, hub_rig_node(rig, node));
        close_link(rig, node);
}

void hub_rig_link(HubRig *rig, unsigned node) {
        Principal peer = { .key = { { node + 1 } }, .role = ROLE_NODE };

        hub_rig_cut(rig, node);
        rig->is_linked[node] = true;
        STRING_COPY(peer.name, node_names[node]);
        engine_node_present(&rig->engine, peer.name);
        engine_node_connected(&rig->engine, &peer);
}

bool hub_rig_step_to_node(HubRig *rig, unsigned node) {
        _cleanup_proto_ Message *message = rig_take(&rig->to_node[node]);

        if (message) {
                hub_rig_commit(rig);
                node_rig_receive(rig->nodes[node], 0, message);
        }
        return message;
}

bool hub_rig_step_to_hub(HubRig *rig, unsigned node) {
        node_rig_commit(rig->nodes[node]);

        _cleanup_proto_ Message *message = rig_take(&rig->nodes[node]->to_hub[0]);
        if (message)
                engine_node_message(&rig->engine, hub_rig_node(rig, node), message);
        return message;
}

void hub_rig_settle(HubRig *rig) {
        for (unsigned n_rounds = 0, n_moved = 1; n_moved > 0; n_rounds++) {
                assert(n_rounds < 10000);
                n_moved = !isempty(rig->engine.model.next_stamp);
                if (n_moved > 0) {
                        STRING_COPY(rig->relay_stamp, rig->engine.model.next_stamp);
                        engine_stamped(&rig->engine, rig->relay_stamp);
                }
                for (unsigned i = 0; i < RIG_NODES; i++) {
                        n_moved += hub_rig_step_to_node(rig, i);
                        n_moved += hub_rig_step_to_hub(rig, i);
                }
        }
        hub_rig_commit(rig);
}

void hub_rig_advance(HubRig *rig, usec_t time) {
        Engine *e = &rig->engine;

        for (usec_t step; (step = MIN(time, HEARTBEAT_INTERVAL)) > 0; time -= step) {
                e->now += step;
                e->time_of_day += step;
                for (unsigned i = 0; i < RIG_NODES; i++) {
                        node_rig_advance(rig->nodes[i], step);
                        if (rig->is_linked[i])
                                engine_node_message(e, hub_rig_node(rig, i),
                                                    EMPTY_MESSAGE(HEARTBEAT, heartbeat));
                }
                if (e->next_tick <= e->now)
                        engine_tick(e);
                if (rig->is_relay_up)
                        engine_relay_heard(e);
        }
}

Turn *hub_rig_spawn(HubRig *rig, const char *constraints) {
        _cleanup_json_ Json *json = NULL;
        char id[AGENT_ID_SIZE];
        Error error;

        if (constraints)
                rig_check(json_parse(bytes_from_string(constraints), &json, &error), &error);
        Spawn spawn = { .prompt = bytes_from_string("work"), .constraints = json };
        rig_check(engine_spawn(&rig->engine, rig->hub, &spawn, id, &error), &error);
        hub_rig_commit(rig);
        return agent_latest_turn(model_agent(&rig->engine.model, id));
}

void hub_rig_wait(HubRig *rig, unsigned client, char **agent_ids, RigWait *ret) {
        *ret = (RigWait) { { .hub = rig->hub, .client = &rig->clients[client], .agent_ids = agent_ids } };
        engine_wait(&rig->engine, &ret->waiter);
}
