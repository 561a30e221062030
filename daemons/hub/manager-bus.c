#include "hub/bus.h"
#include "hub/owner.h"

#define SESSION_TEXT_SIZE_MAX 300

typedef struct Caller {
        Client client;
        /* The call that made it a holder, for the way back to it. */
        sd_bus_message *attachment;
} Caller;

int caller_of(Manager *m, sd_bus_message *call, Client **ret, Error *error) {
        void **state = bus_service_caller_state(m->bus, call);

        if (!state)
                return error_set(error, ERROR_STREAM_ERROR, "The caller has left.");
        if (!*state) {
                Caller *caller = *state = new0(Caller, 1);

                client_init(&caller->client);
        }

        *ret = &((Caller *) *state)->client;
        if ((*ret)->is_fenced)
                return error_set(error, ERROR_HUB_FENCED, "A newer connection has taken this hub id over.");
        return 0;
}

static void on_caller_gone(void *state, void *userdata) {
        Caller *caller = state;

        engine_client_gone(manager_engine(userdata), &caller->client,
                           &(Error){ ERROR_DAEMON_UNREACHABLE, "The hub is starting over. Call again." });
        agent_bus_client_gone(userdata, &caller->client);
        sd_bus_message_unref(caller->attachment);
        free(caller);
}

void caller_fence(void *userdata, Client *client, const Hub *hub) {
        sd_bus_message *attachment = container_of(client, Caller, client)->attachment;
        const char *sender = sd_bus_message_get_sender(attachment);
        _cleanup_message_ sd_bus_message *signal = NULL;

        if (sd_bus_message_new_signal(sd_bus_message_get_bus(attachment), &signal, HUB_PATH,
                                      HUB_MANAGER_INTERFACE, "Fenced") >= 0 &&
            (!sender || sd_bus_message_set_destination(signal, sender) >= 0) &&
            sd_bus_message_append(signal, "s", hub->id) >= 0)
                (void) sd_bus_message_send(signal);
}

static int method_attach_session(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        Client *client;
        Attachment a;
        Error error;
        int is_exact;

        int r = sd_bus_message_read(call, "sbsst", &a.hub_id, &is_exact, &a.session_id, &a.description,
                                    &a.epoch);
        if (r < 0)
                return r;
        if (strlen(a.session_id) > SESSION_TEXT_SIZE_MAX || strlen(a.description) > SESSION_TEXT_SIZE_MAX)
                return bus_refuse(call, ERROR_LIMIT_EXCEEDED,
                                  "A session's id and description have at most 300 bytes.");

        a.is_exact = is_exact;
        if (caller_of(m, call, &client, &error) < 0 ||
            engine_attach(manager_engine(m), client, &a, &error) < 0)
                return bus_reply_error(call, &error);

        sd_bus_message_unref(
                EXCHANGE(container_of(client, Caller, client)->attachment, sd_bus_message_ref(call)));
        return manager_reply_values(m, call, "st", client->held->id, client->held->epoch);
}

static int method_list_hubs(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Manager *m = userdata;
        const Hub *hub;

        int r = sd_bus_message_new_method_return(call, &reply);
        if (r >= 0)
                r = sd_bus_message_open_container(reply, 'a', "(ssuuo)");

        TAILQ_FOREACH(hub, &m->engine.model.hubs, link) {
                _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, hub->id);

                if (r >= 0 && (hub->holder || !TAILQ_EMPTY(&hub->agents)))
                        r = sd_bus_message_append(
                                reply, "(ssuuo)", hub->id, hub->holder ? hub->holder->description : "",
                                (uint32_t) hub->n_open_turns, (uint32_t) hub->n_inbox, path);
        }

        if (r >= 0)
                r = sd_bus_message_close_container(reply);
        return r < 0 ? r : manager_reply(m, call, TAKE_PTR(reply));
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_METHOD("AttachSession",
                   SD_BUS_ARGS("s", hub_id, "b", exact, "s", session_id, "s", description, "t", epoch),
                   SD_BUS_RESULT("s", held_hub_id, "t", held_epoch), method_attach_session),
        BUS_METHOD("ListHubs", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(ssuuo)", hubs), method_list_hubs),
        BUS_METHOD("Invite", SD_BUS_ARGS("s", name, "s", role), SD_BUS_RESULT("s", token),
                   owner_method_invite),
        BUS_METHOD("Revoke", SD_BUS_ARGS("s", name), SD_BUS_RESULT("b", relay_confirmed),
                   owner_method_revoke),
        SD_BUS_SIGNAL_WITH_ARGS("Fenced", SD_BUS_ARGS("s", hub_id), 0),
        SD_BUS_VTABLE_END,
};

static int add_objects(sd_bus *bus, void *userdata) {
        Manager *m = userdata;
        int r;

        if ((r = sd_bus_add_object_vtable(bus, NULL, HUB_PATH, HUB_MANAGER_INTERFACE, vtable, m)) < 0 ||
            (r = member_add_object(&m->member, bus)) < 0 || (r = hub_bus_add_objects(bus, m)) < 0)
                return r;
        return agent_bus_add_objects(bus, m);
}

static const char *action(sd_bus_message *call) {
        const char *member = strempty(sd_bus_message_get_member(call));
        bool changes_fleet = streq(member, "Join") || streq(member, "Invite") || streq(member, "Revoke");

        return changes_fleet ? "xyz.nfltr.hub.manage" : "xyz.nfltr.hub.operate";
}

int manager_serve_bus(Manager *m, Error *error) {
        static const BusServiceHandler handler = { HUB_BUS_NAME, add_objects, action, on_caller_gone };

        int r = bus_service_new(m->daemon, &handler, m, &m->bus, error);
        m->member.bus = m->bus;
        return r;
}
