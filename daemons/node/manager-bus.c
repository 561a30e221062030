#include "base/log.h"
#include "node/diagnosis.h"
#include "node/manager.h"

static int method_login(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *credential;
        Error error;

        int r = sd_bus_message_read(call, "s", &credential);
        if (r < 0)
                return r;
        if (manager_set_credential(userdata, credential, &error) < 0)
                return bus_reply_error(call, &error);
        return sd_bus_reply_method_return(call, NULL);
}

/* Drain, Abort and Resume */
static int method_set_draining(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *method = sd_bus_message_get_member(call);
        Manager *m = userdata;

        ledger_set_draining(manager_ledger(m), !streq(method, "Resume"));

        const Error *error = gate_flush(m->gate);
        if (error)
                return bus_reply_error(call, error);

        log_info("%s", m->ledger.is_draining ? "Draining." : "Taking turns again.");
        if (streq(method, "Abort"))
                ledger_abort(manager_ledger(m));
        bus_service_emit_changed(m->bus, NODE_PATH, NODE_INTERFACE, (const char *[]) { "Draining", NULL });
        return sd_bus_reply_method_return(call, NULL);
}

static int method_list_agents(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const Manager *m = userdata;
        const Turn *turn;

        int r = sd_bus_message_new_method_return(call, &reply);
        if (r >= 0)
                r = sd_bus_message_open_container(reply, 'a', "(susb)");
        TAILQ_FOREACH(turn, &m->ledger.turns, link)
                if (r >= 0 && !turn->entry.is_monitor)
                        r = sd_bus_message_append(reply, "(susb)", turn->entry.agent_id, turn->entry.number,
                                                  turn->entry.hub_id, turn->is_running);
        if (r >= 0)
                r = sd_bus_message_close_container(reply);
        return r < 0 ? r : sd_bus_message_send(reply);
}

static int method_metrics(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_(metrics_done) Metrics out = { "node" };
        const Manager *m = userdata;
        const Ledger *l = &m->ledger;
        uint64_t n_broken = 0;

        for (size_t i = 0; i < m->offer->n_flavors; i++)
                n_broken += !isempty(m->offer->flavors[i]->problem);

        member_add_metrics(&m->member, &out);
        metrics_add(&out, "agents_running", l->n_running, "Agents that run.");
        metrics_add(&out, "agents_max", m->offer->max_agents,
                    "How many may; 0 while the sandbox does not work.");
        metrics_add(&out, "draining", l->is_draining, "Whether it refuses new turns.");
        metrics_add(&out, "harnesses_broken", n_broken, "Harnesses that are configured but cannot run.");
        metrics_add(&out, "outcomes_held", l->n_turns - l->n_running - l->n_monitors,
                    "Ended turns that their hub has yet to commit.");
        metrics_add(&out, "monitors", l->n_monitors, "Monitors that run, or hold lines for their hub.");
        metrics_add(&out, "launches_total", m->n_launches, "Turns that it has set out to launch.");
        metrics_add_store(&out);
        return sd_bus_reply_method_return(call, "s", buffer_string(&out.text));
}

static int get_harnesses(sd_bus *bus, const char *path, const char *interface, const char *property,
                         sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const Channel__Offer *offer = ((Manager *) userdata)->offer;

        int r = sd_bus_message_open_container(reply, 'a', "{ss}");
        for (size_t i = 0; i < offer->n_flavors && r >= 0; i++)
                r = sd_bus_message_append(reply, "{ss}", offer->flavors[i]->name,
                                          offer->flavors[i]->problem);
        return r < 0 ? r : sd_bus_message_close_container(reply);
}

static int get_property(sd_bus *bus, const char *path, const char *interface, const char *property,
                        sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const Manager *m = userdata;

        if (streq(property, "MaxAgents"))
                return sd_bus_message_append(reply, "u", m->offer->max_agents);
        if (streq(property, "RunningAgents"))
                return sd_bus_message_append(reply, "u", m->ledger.n_running);
        if (streq(property, "Monitors"))
                return sd_bus_message_append(reply, "u", m->ledger.n_monitors);
        if (streq(property, "Draining"))
                return sd_bus_message_append(reply, "b", m->ledger.is_draining);
        if (streq(property, "KeepFree"))
                return sd_bus_message_append(reply, "t", m->abilities.config.keep_free);
        if (streq(property, "ConfiguredName"))
                return sd_bus_message_append(reply, "s", strempty(m->abilities.config.name));
        if (streq(property, "SandboxProblem"))
                return sd_bus_message_append(reply, "s",
                                             m->abilities.probe ? m->abilities.probe->error : "");
        return sd_bus_message_append(reply, "b",
                                     streq(property, "Scopes") ? m->offer->scopes : m->offer->sandboxed);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_PROPERTY("ConfiguredName", "s", get_property),
        BUS_PROPERTY("MaxAgents", "u", get_property),
        BUS_PROPERTY("RunningAgents", "u", get_property),
        SD_BUS_PROPERTY("Monitors", "u", get_property, 0, 0),
        BUS_PROPERTY("Harnesses", "a{ss}", get_harnesses),
        BUS_CONSTANT("Sandboxed", "b", get_property),
        BUS_PROPERTY("SandboxProblem", "s", get_property),
        BUS_PROPERTY("Scopes", "b", get_property),
        BUS_PROPERTY("KeepFree", "t", get_property),
        BUS_PROPERTY("Draining", "b", get_property),
        BUS_METHOD("Drain", SD_BUS_NO_ARGS, SD_BUS_NO_RESULT, method_set_draining),
        BUS_METHOD("Abort", SD_BUS_NO_ARGS, SD_BUS_NO_RESULT, method_set_draining),
        BUS_METHOD("Resume", SD_BUS_NO_ARGS, SD_BUS_NO_RESULT, method_set_draining),
        BUS_METHOD("Metrics", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", text), method_metrics),
        BUS_METHOD("ListAgents", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(susb)", agents), method_list_agents),
        SD_BUS_METHOD_WITH_ARGS("Login", SD_BUS_ARGS("s", credential), SD_BUS_NO_RESULT, method_login,
                                SD_BUS_VTABLE_UNPRIVILEGED | SD_BUS_VTABLE_SENSITIVE),
        BUS_METHOD("Diagnose", SD_BUS_ARGS("as", urls), SD_BUS_RESULT("s", findings), diagnosis_method),
        SD_BUS_VTABLE_END,
};

static int add_objects(sd_bus *bus, void *userdata) {
        Manager *m = userdata;

        int r = sd_bus_add_object_vtable(bus, NULL, NODE_PATH, NODE_INTERFACE, vtable, m);
        return r < 0 ? r : member_add_object(&m->member, bus);
}

static const char *action(sd_bus_message *call) {
        return "xyz.nfltr.node.manage";
}

int manager_serve_bus(Manager *m, Error *error) {
        static const BusServiceHandler handler = { NODE_BUS_NAME, add_objects, action };

        int r = bus_service_new(m->daemon, &handler, m, &m->bus, error);
        m->member.bus = m->bus;
        return r;
}
