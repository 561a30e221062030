/* The owner's methods, and the tools that ask the owner. */

#include "base/audit.h"
#include "base/text.h"
#include "hub/bus.h"
#include "hub/petitions.h"
#include "hub/views.h"
#include "net/grant.h"

static int petition(const ToolCall *t, PetitionKind kind, Error *error) {
        char id[AGENT_ID_SIZE];

        if (member_require_joined(&t->manager->member, error) < 0 ||
            engine_petition(t->engine, t->hub, kind, t->arguments, id, error) < 0)
                return -EINVAL;

        Json *result = json_new_object();

        json_set_string(result, "id", id);
        return tool_reply(t, result);
}

int ask_owner(const ToolCall *t, Error *error) {
        return petition(t, PETITION_QUESTION, error);
}

int request_approval(const ToolCall *t, Error *error) {
        return petition(t, PETITION_GRANT, error);
}

static int method_list(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        const Engine *e = manager_engine(m);
        const Petition *p;
        Error error;

        if (member_require_joined(&m->member, &error) < 0)
                return bus_reply_error(call, &error);

        Json *result = json_new_object(), *list = json_set(result, "petitions", json_new_array());
        Key approver = ed25519_public_of(&e->approver_key);

        TAILQ_FOREACH(p, &e->model.petitions, link)
                if (petition_is_open(p))
                        json_append(list, view_petition(p));
        set_key(result, "fleet_key", &e->fleet_key);
        set_key(result, "public_key", &approver);
        return manager_reply_json(m, call, result);
}

static int finish(Manager *m, sd_bus_message *call, int r, const Error *error) {
        m->asking = NULL;
        return r < 0 ? bus_reply_error(call, error) : manager_reply_values(m, call, "");
}

static int method_answer(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        const char *id, *text;
        Error error;

        int r = sd_bus_message_read(call, "ss", &id, &text);
        if (r < 0)
                return r;

        m->asking = call;
        return finish(m, call, engine_answer(manager_engine(m), id, bytes_from_string(text), &error),
                      &error);
}

static int method_decide(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *id, *digest;
        Manager *m = userdata;
        Decision decision = {};
        int approves;
        Error error;

        int r = sd_bus_message_read(call, "ssbss", &id, &digest, &approves, &decision.signature,
                                    &decision.comment);
        if (r < 0)
                return r;

        decision.approves = approves;
        (void) hex_decode(digest, decision.digest.bytes, KEY_SIZE);
        m->asking = call;
        return finish(m, call, engine_decide(manager_engine(m), id, &decision, &error), &error);
}

static int method_tell(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *hub_id, *text, *request_id;
        Manager *m = userdata;
        Error error;

        int r = sd_bus_message_read(call, "sss", &hub_id, &text, &request_id);
        if (r < 0)
                return r;

        Engine *e = manager_engine(m);
        Hub *hub = model_hub(&e->model, hub_id);

        if (!hub)
                return bus_refuse(call, ERROR_NOT_FOUND,
                                  "There is no such hub id. `nfltrctl status` lists them.");
        if (strlen(request_id) >= NAME_SIZE)
                return bus_refuse(call, ERROR_LIMIT_EXCEEDED, "The request id is too long.");

        r = engine_instruct(e, hub, bytes_from_string(text), request_id, &error);
        if (r > 0) {
                const char *uid = bus_caller_uid(call);

                audit(m->gate, RECORD(DECIDED, .hub_id = hub->id, .uid = uid),
                      "Uid %s has instructed the hub id %s.", uid, hub->id);
        }
        return finish(m, call, r, &error);
}

static int method_grant(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *typed, *hex, *uid = bus_caller_uid(call);
        char machine[NAME_SIZE];
        Manager *m = userdata;
        Key prompt_hash;
        usec_t ttl;

        int r = sd_bus_message_read(call, "sst", &typed, &hex, &ttl);
        if (r < 0)
                return r;

        const Engine *e = manager_engine(m);

        if (hex_decode(hex, prompt_hash.bytes, KEY_SIZE) < 0)
                return bus_refuse(call, ERROR_INVALID_ARGUMENT, "A SHA-256 has 64 hexadecimal digits.");
        if (name_normalize(typed, machine) < 0 || !model_node(&e->model, machine))
                return bus_refuse(call, ERROR_NOT_FOUND,
                                  "There is no such node. `nfltrctl nodes` lists them.");

        _cleanup_free_ char *grant = grant_make(&e->approver_key, &e->fleet_key, machine,
                                                e->time_of_day + MIN(ttl, GRANT_TTL_MAX), &prompt_hash);

        audit(m->gate, RECORD(DECIDED, .machine = machine, .uid = uid),
              "Made a grant for %s, as asked by uid %s.", machine, uid);
        return manager_reply_values(m, call, "s", grant);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_METHOD("ListPetitions", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", result), method_list),
        BUS_METHOD("Answer", SD_BUS_ARGS("s", id, "s", text), SD_BUS_NO_RESULT, method_answer),
        BUS_METHOD("Decide", SD_BUS_ARGS("s", id, "s", digest, "b", approve, "s", signature, "s", comment),
                   SD_BUS_NO_RESULT, method_decide),
        BUS_METHOD("Grant", SD_BUS_ARGS("s", machine, "s", prompt_sha256, "t", ttl_usec),
                   SD_BUS_RESULT("s", grant), method_grant),
        BUS_METHOD("Tell", SD_BUS_ARGS("s", hub_id, "s", text, "s", request_id), SD_BUS_NO_RESULT,
                   method_tell),
        SD_BUS_SIGNAL_WITH_ARGS("PetitionsChanged", SD_BUS_NO_ARGS, 0),
        SD_BUS_VTABLE_END,
};

int petition_bus_add_methods(sd_bus *bus, Manager *m) {
        return sd_bus_add_object_vtable(bus, NULL, HUB_PATH, HUB_MANAGER_INTERFACE, vtable, m);
}

static void emit_changed(sd_bus *bus, void *userdata) {
        (void) sd_bus_emit_signal(bus, HUB_PATH, HUB_MANAGER_INTERFACE, "PetitionsChanged", "");
}

static void release_change(void *payload, const Error *error) {
        if (!error)
                bus_service_emit(((Manager *) payload)->bus, emit_changed, NULL);
}

void petition_bus_changed(void *userdata, const Petition *p, const char *outcome) {
        Manager *m = userdata;
        const char *kind = json_get_string(p->shown, "kind");
        Record record = { outcome ? EVENT_DECIDED : EVENT_PETITIONED, json_get_string(p->shown, "agent_id"),
                          p->hub->id, json_get_string(p->shown, "machine"),
                          .uid = m->asking ? bus_caller_uid(m->asking) : "" };

        if (outcome)
                audit(m->gate, &record, "The %s %s is over: %s.", kind, p->id, outcome);
        else
                audit(m->gate, &record, "The %s %s waits for the owner.", kind, p->id);
        gate_hold(m->gate, release_change, m);
}
