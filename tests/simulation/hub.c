/* The hub's manager, engine, store and links. It stands in for its D-Bus objects, and for sd-bus. */

#include "bus.h"
#include "hub/devices.h"
#include "hub/owner.h"

sd_bus_message *sd_bus_message_ref(sd_bus_message *m) {
        m->n_references++;
        return m;
}

sd_bus_message *sd_bus_message_unref(sd_bus_message *m) {
        if (!m || --m->n_references > 0)
                return NULL;

        buffer_done(&m->deliveries);
        buffer_done(&m->answers);
        buffer_done(&m->seqs);
        return mfree(m);
}

int bus_reply_error(sd_bus_message *call, const Error *error) {
        if (host_is_live(world.current))
                call->on_reply(call, error);
        crash_point(world.current);
        return 1;
}

const char *bus_caller_uid(sd_bus_message *call) {
        return "";
}

int sd_bus_send(sd_bus *bus, sd_bus_message *m, uint64_t *cookie) {
        return bus_reply_error(m, NULL);
}

int sd_bus_message_new_method_return(sd_bus_message *call, sd_bus_message **ret) {
        *ret = new0(sd_bus_message, 1);
        **ret = (sd_bus_message) { 1, call->on_reply, call->userdata };
        return 0;
}

int sd_bus_message_appendv(sd_bus_message *m, const char *types, va_list ap) {
        assert(streq(types, "s"));
        buffer_append(&m->answers, bytes_from_string(va_arg(ap, const char *)));
        return 0;
}

void bus_reply(sd_bus_message reply) {
        sd_bus_message *m = new0(sd_bus_message, 1);

        *m = reply;
        (void) manager_reply(world.current->manager, m, sd_bus_message_ref(m));
}

int manager_serve_bus(Manager *m, Error *error) {
        return 0;
}

void bus_service_forget_callers(BusService *service) {
        readers_disconnect(world.current);
        inspectors_disconnect(world.current);
        triggers_read(world.current);
        watchers_read(world.current);
}

void agent_bus_changed(void *userdata, const Agent *agent) {
}

void agent_bus_log_grew(void *userdata, const Agent *agent) {
}

void hub_bus_completed(void *userdata, const Completion *c) {
        trace("completes %.6s: %s", c->turn ? c->turn->id : c->event->source, c->error);
        readers_start(world.current);
        triggers_read(world.current);
        watchers_read(world.current);
}

void owner_retry_revocations(Manager *m) {
}

void devices_start(Manager *m) {
}

void devices_relay_changed(Manager *m) {
}

void devices_done(Manager *m) {
}

void owner_done(Manager *m) {
}

bool hub_is_idle(const Host *host) {
        const Manager *m = host->manager;
        const Hub *hub;

        if (!host->is_running || database_is_dirty(m->db))
                return false;

        TAILQ_FOREACH(hub, &m->engine.model.hubs, link)
                if (hub->n_open_turns + hub->n_inbox > 0)
                        return false;
        return true;
}

char **hub_placed_turns(const Host *host) {
        const Manager *m = host->manager;
        char **ids = NULL;
        const Node *node;
        const Turn *turn;

        if (host->is_running)
                TAILQ_FOREACH(node, &m->engine.model.nodes, link)
                        TAILQ_FOREACH(turn, &node->turns, node_link)
                                if (turn->state != TURN_ENDED && !node->is_away)
                                        strv_take(&ids, xasprintf("%s %u", turn->id, turn->attempt));
        return ids;
}

static int start(Host *host, Error *error) {
        int r = manager_init(host->manager = new0(Manager, 1), &host->daemon, error);

        inspectors_restart(host);
        readers_restart(host);
        triggers_restart(host);
        watchers_restart(host);
        return r;
}

static void stop(Host *host) {
        readers_disconnect(host);
        inspectors_disconnect(host);
        manager_done(host->manager);
}

const Program hub_program = { start, stop };
