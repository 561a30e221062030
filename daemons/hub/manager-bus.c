#include <signal.h>

#include "base/backup.h"
#include "base/findings.h"
#include "hub/bundles.h"
#include "hub/bus.h"
#include "hub/devices.h"
#include "hub/inspection.h"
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
        static const Error starting_over = { ERROR_DAEMON_UNREACHABLE,
                                             "The hub is starting over. Call again." };
        Caller *caller = state;

        engine_client_gone(manager_engine(userdata), &caller->client, &starting_over);
        agent_bus_client_gone(userdata, &caller->client, &starting_over);
        inspections_client_gone(userdata, &caller->client, &starting_over);
        inbox_client_gone(userdata, &caller->client, &starting_over);
        pairing_client_gone(userdata, &caller->client);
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

/* A pid means something only within one boot. */
static char *describe_process(pid_t pid) {
        sd_id128_t boot = {};

        (void) sd_id128_get_boot(&boot);
        return xasprintf("process %d of boot " SD_ID128_FORMAT_STR, pid, SD_ID128_FORMAT_VAL(boot));
}

static bool process_is_alive(const char *process) {
        pid_t pid = (pid_t) strtol(strempty(startswith(process, "process ")), NULL, 10);
        _cleanup_free_ char *now = describe_process(pid);

        return pid > 0 && streq(now, process) && (kill(pid, 0) >= 0 || errno == EPERM);
}

static char *sender_process(sd_bus_message *call) {
        _cleanup_(sd_bus_creds_unrefp) sd_bus_creds *creds = NULL;
        pid_t pid = 0;

        if (sd_bus_query_sender_creds(call, SD_BUS_CREDS_PID, &creds) >= 0)
                (void) sd_bus_creds_get_pid(creds, &pid);
        return describe_process(pid);
}

static int method_find_session(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const Hub *hub, *found = NULL;
        Manager *m = userdata;
        const char *session_id;

        int r = sd_bus_message_read(call, "s", &session_id);
        if (r < 0)
                return r;

        TAILQ_FOREACH(hub, &m->engine.model.hubs, link)
                if (hub->epoch > 0 && streq(strempty(hub->session_id), session_id) &&
                    (!found || hub->holder))
                        found = hub;
        return manager_reply_values(m, call, "s", found ? found->id : "");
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

        _cleanup_free_ char *process = sender_process(call);

        a.is_exact = is_exact;
        a.process = process;
        a.is_alive = process_is_alive;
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

                if (r >= 0 &&
                    (hub->holder || !TAILQ_EMPTY(&hub->agents) || hub->n_inbox + hub_count_sources(hub) > 0))
                        r = sd_bus_message_append(
                                reply, "(ssuuo)", hub->id, hub->holder ? hub->holder->description : "",
                                (uint32_t) hub->n_open_turns, (uint32_t) hub->n_inbox, path);
        }

        if (r >= 0)
                r = sd_bus_message_close_container(reply);
        return r < 0 ? r : manager_reply(m, call, TAKE_PTR(reply));
}

static int method_check_config(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *findings = json_new_array();
        Error error;

        if (manager_check_config(userdata, &error) < 0)
                findings_add_config(findings, "hub", &error);
        return bus_reply_json(call, findings);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_METHOD("AttachSession",
                   SD_BUS_ARGS("s", hub_id, "b", exact, "s", session_id, "s", description, "t", epoch),
                   SD_BUS_RESULT("s", held_hub_id, "t", held_epoch), method_attach_session),
        BUS_METHOD("FindSession", SD_BUS_ARGS("s", session_id), SD_BUS_RESULT("s", hub_id),
                   method_find_session),
        BUS_METHOD("ListBundles", SD_BUS_ARGS("s", local_id), SD_BUS_RESULT("as", tips),
                   bundles_method_list),
        BUS_METHOD("AppendBundle", SD_BUS_ARGS("s", local_id, "s", tip, "t", offset, "ay", data, "b", last),
                   SD_BUS_NO_RESULT, bundles_method_append),
        BUS_METHOD("ListHubs", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(ssuuo)", hubs), method_list_hubs),
        BUS_METHOD("CheckConfig", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", findings), method_check_config),
        BUS_METHOD("Metrics", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", text), hub_method_metrics),
        BUS_METHOD("Invite", SD_BUS_ARGS("s", name, "s", role), SD_BUS_RESULT("s", token),
                   owner_method_invite),
        BUS_METHOD("CreateInvitation", SD_BUS_ARGS("s", name, "s", role, "u", uses, "t", ttl_usec),
                   SD_BUS_RESULT("s", token), owner_method_create_invitation),
        BUS_METHOD("ListInvitations", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(sssuut)", invitations),
                   owner_method_list_invitations),
        BUS_METHOD("WithdrawInvitation", SD_BUS_ARGS("s", id), SD_BUS_NO_RESULT,
                   owner_method_withdraw_invitation),
        BUS_METHOD("ForgetNodes", SD_BUS_ARGS("s", name, "t", gone_for_usec),
                   SD_BUS_RESULT("as", names, "b", revoked), method_forget_nodes),
        BUS_METHOD("CreateKey", SD_BUS_ARGS("s", name), SD_BUS_RESULT("s", key_file),
                   owner_method_create_key),
        BUS_METHOD("ListKeys", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(st)", keys), owner_method_list_keys),
        BUS_METHOD("Move", SD_BUS_ARGS("s", owner_token), SD_BUS_RESULT("s", token), owner_method_move),
        BUS_METHOD("Revoke", SD_BUS_ARGS("s", name), SD_BUS_RESULT("b", relay_confirmed),
                   owner_method_revoke),
        BACKUP_METHOD(backup_method),
        SD_BUS_SIGNAL_WITH_ARGS("Fenced", SD_BUS_ARGS("s", hub_id), 0),
        SD_BUS_VTABLE_END,
};

static int add_objects(sd_bus *bus, void *userdata) {
        Manager *m = userdata;
        int r;

        if ((r = sd_bus_add_object_vtable(bus, NULL, HUB_PATH, HUB_MANAGER_INTERFACE, vtable, m)) < 0 ||
            (r = member_add_object(&m->member, bus)) < 0 || (r = overview_add_methods(bus, m)) < 0 ||
            (r = devices_add_methods(bus, m)) < 0 || (r = petition_bus_add_methods(bus, m)) < 0)
                return r;
        return agent_bus_add_objects(bus, m);
}

/* A method of the main object manages the fleet unless it is listed here. */
static const char *action(sd_bus_message *call) {
        static const char *const operating[] = {
                "AppendBundle", "AttachSession", "CheckConfig", "CheckRelay", "FindAgent",
                "FindSession",  "GetKey",        "ListBundles", "ListHubs",   "ListPetitions",
                "Metrics",      "Overview",      NULL
        };
        bool manages = streq(strempty(sd_bus_message_get_path(call)), HUB_PATH) &&
                       !strv_contains((char **) operating, strempty(sd_bus_message_get_member(call)));

        return manages ? "xyz.nfltr.hub.manage" : "xyz.nfltr.hub.operate";
}

int manager_serve_bus(Manager *m, Error *error) {
        static const BusServiceHandler handler = { HUB_BUS_NAME,   add_objects,       action,
                                                   on_caller_gone, HUB_HUBS_PATH "/", hub_bus_add_objects };

        int r = bus_service_new(m->daemon, &handler, m, &m->bus, error);
        m->member.bus = m->bus;
        return r;
}
