#include "hub/bus.h"
#include "hub/views.h"

#define LOG_READ_SIZE MIB
#define FOLLOWERS_MAX 4096
/* How much of the latest answer Show has. */
#define SHOWN_ANSWER_SIZE (32 * KIB)

/* A ReadLog that waits for more. */
typedef struct Follower {
        TAILQ_ENTRY(Follower) link;
        const Client *client;
        sd_bus_message *call;
        char agent_id[AGENT_ID_SIZE];
        uint64_t offset;
} Follower;

static Agent *agent_at(const Manager *m, const char *path) {
        _cleanup_free_ char *id = bus_object_id(path, HUB_AGENTS_PATH);

        return model_agent(&m->engine.model, id);
}

static int find_object(sd_bus *bus, const char *path, const char *interface, void *userdata, void **ret,
                       sd_bus_error *error) {
        *ret = userdata;
        return agent_at(userdata, path) != NULL;
}

static int enumerate(sd_bus *bus, const char *prefix, void *userdata, char ***ret, sd_bus_error *error) {
        Buffer paths = {};
        const Agent *agent;
        const Hub *hub;

        TAILQ_FOREACH(hub, &((Manager *) userdata)->engine.model.hubs, link)
                TAILQ_FOREACH(agent, &hub->agents, link)
                        buffer_append(&paths,
                                      BYTES(&(char *) { bus_object_path(HUB_AGENTS_PATH, agent->id) },
                                            sizeof(char *)));

        buffer_append(&paths, BYTES(&(char *) { NULL }, sizeof(char *)));
        *ret = (char **) paths.memory;
        return 0;
}

static int method_show(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        const Agent *agent = agent_at(m, sd_bus_message_get_path(call));
        Json *view = view_agent(agent);
        const Turn *turn;

        Turn *edited;
        Error none;

        if (agent_find_turn(agent, 0, PART_PATCH, &edited, &none) >= 0)
                json_set_unsigned(view, "edits_turn", edited->number);
        json_set(view, "constraints", json_object_get(agent->constraints.json));
        Json *completions = json_set(view, "completions", json_new_array());

        TAILQ_FOREACH(turn, &agent->turns, link) {
                const Completion *both[] = { turn->outcome, turn->late_outcome };

                for (size_t i = 0; i < ELEMENTSOF(both) && both[i]; i++)
                        json_set_bool(
                                json_append(completions,
                                            view_completion(m, both[i], false,
                                                            TAILQ_NEXT(turn, link) ? 0 : SHOWN_ANSWER_SIZE)),
                                "delivered", both[i]->is_consumed);
        }
        return manager_reply_json(m, call, view);
}

static int new_bytes_reply(sd_bus_message *call, const Buffer *data, sd_bus_message **ret) {
        int r = sd_bus_message_new_method_return(call, ret);

        return r < 0 ? r : sd_bus_message_append_array(*ret, 'y', buffer_bytes(data).data, data->size);
}

static int reply_part(Manager *m, sd_bus_message *call, Part part, uint32_t number, uint64_t offset) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_buffer_ Buffer data = {};
        Error error;
        Turn *turn;

        if (agent_find_turn(agent_at(m, sd_bus_message_get_path(call)), number, part, &turn, &error) < 0)
                return bus_reply_error(call, &error);

        store_writes.load_part(m->db, turn, part, offset, ANSWER_SIZE_MAX, &data);
        int r = new_bytes_reply(call, &data, &reply);
        return r < 0 ? r : manager_reply(m, call, TAKE_PTR(reply));
}

static int method_read_answer(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        uint32_t number;

        int r = sd_bus_message_read(call, "u", &number);
        return r < 0 ? r : reply_part(userdata, call, PART_ANSWER, number, 0);
}

static int method_read_part(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *name;
        uint32_t number;
        uint64_t offset;
        Part part;

        int r = sd_bus_message_read(call, "sut", &name, &number, &offset);
        if (r < 0)
                return r;
        if (part_from_name(name, &part) < 0)
                return bus_refuse(call, ERROR_INVALID_ARGUMENT, "A part is answer, log, patch or bundle.");
        return reply_part(userdata, call, part, number, offset);
}

/* An agent's log is that of its turns, one after the other. Returns 0 if @follows and there is nothing yet.
 * The reply waits for no sync, since a lost piece of log would come from the node again, the same. */
static int reply_log(Manager *m, sd_bus_message *call, const Agent *agent, uint64_t offset, bool follows) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_buffer_ Buffer data = {};
        const Turn *turn;

        TAILQ_FOREACH(turn, &agent->turns, link) {
                store_writes.load_part(m->db, turn, PART_LOG, offset, LOG_READ_SIZE - data.size, &data);
                offset -= MIN(offset, turn->sizes[PART_LOG]);
        }

        bool is_at_end = data.size < LOG_READ_SIZE,
             is_running = agent_latest_turn(agent)->state != TURN_ENDED;
        if (follows && is_running && data.size == 0)
                return 0;

        if (new_bytes_reply(call, &data, &reply) >= 0 &&
            sd_bus_message_append(reply, "b", !is_at_end || (follows && is_running)) >= 0)
                (void) sd_bus_message_send(reply);
        return 1;
}

static int method_read_log(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        const Agent *agent = agent_at(m, sd_bus_message_get_path(call));
        uint64_t offset;
        Client *client;
        Error error;
        int follows;

        int r = sd_bus_message_read(call, "tb", &offset, &follows);
        if (r >= 0)
                r = reply_log(m, call, agent, offset, follows);
        if (r != 0)
                return r;

        if (m->n_followers >= FOLLOWERS_MAX)
                return bus_refuse(call, ERROR_LIMIT_EXCEEDED, "%d logs are being followed already.",
                                  FOLLOWERS_MAX);
        if (caller_of(m, call, &client, &error) < 0)
                return bus_reply_error(call, &error);

        Follower *f = new0(Follower, 1);

        *f = (Follower) { .client = client, .call = sd_bus_message_ref(call), .offset = offset };
        STRING_COPY(f->agent_id, agent->id);
        TAILQ_INSERT_TAIL(&m->followers, f, link);
        m->n_followers++;
        return 1;
}

static void follower_free(Manager *m, Follower *f) {
        TAILQ_REMOVE(&m->followers, f, link);
        m->n_followers--;
        sd_bus_message_unref(f->call);
        free(f);
}

void agent_bus_log_grew(void *userdata, const Agent *agent) {
        Manager *m = userdata;

        TAILQ_FOREACH_SAFE(f, &m->followers, link)
                if (streq(f->agent_id, agent->id) && reply_log(m, f->call, agent, f->offset, true) != 0)
                        follower_free(m, f);
}

void agent_bus_client_gone(Manager *m, const Client *client, const Error *why) {
        TAILQ_FOREACH_SAFE(f, &m->followers, link)
                if (f->client == client) {
                        (void) bus_reply_error(f->call, why);
                        follower_free(m, f);
                }
}

/* Anyone on the bus can read these, so they hold nothing of the prompt, the activity or the answer. */
static int get_property(sd_bus *bus, const char *path, const char *interface, const char *property,
                        sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const Agent *agent = agent_at(userdata, path);
        const Turn *turn = agent_latest_turn(agent);
        _cleanup_free_ char *worker = turn_worker(turn);
        const char *const strings[][2] = {
                { "Id", agent->id },
                { "HubId", agent->hub->id },
                { "Status", turn_status(turn) },
                { "Reason", turn->outcome ? error_name(turn->outcome->reason) : "" },
                { "Machine", turn->node ? turn->node->name : "" },
                { "Worker", worker },
        };

        for (size_t i = 0; i < ELEMENTSOF(strings); i++)
                if (streq(property, strings[i][0]))
                        return sd_bus_message_append(reply, "s", strings[i][1]);

        if (streq(property, "Turn"))
                return sd_bus_message_append(reply, "u", turn->number);
        if (streq(property, "CostUSD"))
                return sd_bus_message_append(reply, "d", agent_usage(agent).cost_usd);
        return sd_bus_message_append(reply, "t", agent_usage(agent).tokens);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_CONSTANT("Id", "s", get_property),
        BUS_CONSTANT("HubId", "s", get_property),
        BUS_PROPERTY("Status", "s", get_property),
        BUS_PROPERTY("Reason", "s", get_property),
        BUS_PROPERTY("Machine", "s", get_property),
        BUS_PROPERTY("Worker", "s", get_property),
        BUS_PROPERTY("Turn", "u", get_property),
        BUS_PROPERTY("Tokens", "t", get_property),
        BUS_PROPERTY("CostUSD", "d", get_property),
        BUS_METHOD("Show", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", result), method_show),
        BUS_METHOD("ReadAnswer", SD_BUS_ARGS("u", turn), SD_BUS_RESULT("ay", answer), method_read_answer),
        BUS_METHOD("ReadPart", SD_BUS_ARGS("s", part, "u", turn, "t", offset), SD_BUS_RESULT("ay", data),
                   method_read_part),
        BUS_METHOD("ReadLog", SD_BUS_ARGS("t", offset, "b", follow), SD_BUS_RESULT("ay", data, "b", more),
                   method_read_log),
        SD_BUS_VTABLE_END,
};

int agent_bus_add_objects(sd_bus *bus, Manager *m) {
        int r = sd_bus_add_fallback_vtable(bus, NULL, HUB_AGENTS_PATH, AGENT_INTERFACE, vtable, find_object,
                                           m);

        return r < 0 ? r : sd_bus_add_node_enumerator(bus, NULL, HUB_AGENTS_PATH, enumerate, m);
}

typedef struct Change {
        Manager *manager;
        /* Empty if a later change waits for the same commit, since both would say the same. */
        char agent_id[AGENT_ID_SIZE];
} Change;

static void withdraw(Change *change) {
        if (change) {
                index_remove(&change->manager->changes_by_agent, change->agent_id);
                change->agent_id[0] = '\0';
        }
}

static void release_change(void *payload, const Error *error) {
        _cleanup_free_ Change *change = payload;

        if (isempty(change->agent_id))
                return;

        _cleanup_free_ char *path = bus_object_path(HUB_AGENTS_PATH, change->agent_id);

        withdraw(change);
        /* Without names, the signal carries every property that can change. */
        if (!error)
                bus_service_emit_changed(change->manager->bus, path, AGENT_INTERFACE, NULL);
}

void agent_bus_changed(void *userdata, const Agent *agent) {
        Change *change = new0(Change, 1);
        Manager *m = change->manager = userdata;

        withdraw(INDEX_FIND(&m->changes_by_agent, agent->id, Change, agent_id));
        STRING_COPY(change->agent_id, agent->id);
        index_add(&m->changes_by_agent, change->agent_id);
        gate_hold_lazily(m->gate, release_change, change);
}
