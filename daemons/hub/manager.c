#include <stdarg.h>

#include "base/config.h"
#include "base/log.h"
#include "hub/bus.h"
#include "hub/devices.h"
#include "hub/feeds.h"
#include "hub/links.h"
#include "hub/owner.h"
#include "hub/story.h"

typedef struct HubConfig {
        usec_t lost_after;
        RemoteMode remote_mode;
        TunnelSettings tunnels;
} HubConfig;

const char *remote_mode_name(RemoteMode mode) {
        return (const char *[]) { "off", "view", "approve", "all" }[mode];
}

static const char *parse_remote_mode(const char *value, void *field) {
        for (RemoteMode mode = REMOTE_OFF; mode <= REMOTE_ALL; mode++)
                if (strcasecmp(value, remote_mode_name(mode)) == 0) {
                        *(RemoteMode *) field = mode;
                        return NULL;
                }
        return "off, view, approve or all";
}

static const Setting settings[] = {
        { "LostAfterSec", setting_parse_duration, offsetof(HubConfig, lost_after) },
        { "RemoteMode", parse_remote_mode, offsetof(HubConfig, remote_mode) },
        { "DirectListen", setting_parse_direct_listen, offsetof(HubConfig, tunnels.direct_listen) },
        { "DirectAddress", setting_parse_direct_address, offsetof(HubConfig, tunnels.direct_address) },
        { "DirectPaths", setting_parse_direct_paths, offsetof(HubConfig, tunnels.shuns_direct_paths) },
        { "DeadPeer", setting_parse_dead_peer, offsetof(HubConfig, tunnels.dead_after) },
        {},
};

static int load_config(Manager *m, TunnelSettings *ret_tunnels, Error *error) {
        HubConfig fresh = { LOST_AFTER_DEFAULT, REMOTE_APPROVE };

        int r = config_load(&m->daemon->layout, "hub", settings, &fresh, error);
        if (r < 0)
                return r;

        m->engine.lost_after = fresh.lost_after;
        m->remote_mode = fresh.remote_mode;
        *ret_tunnels = fresh.tunnels;
        return 0;
}

int manager_check_config(const Manager *m, Error *error) {
        return config_load(&m->daemon->layout, "hub", settings, &(HubConfig) {}, error);
}

static int reload(void *userdata, Error *error) {
        TunnelSettings tunnels;
        Manager *m = userdata;

        int r = load_config(m, &tunnels, error);
        if (r < 0)
                return r;

        tunnels_configure(m->member.tunnels, &tunnels);
        engine_tick(manager_engine(m));
        return 0;
}

typedef struct HeldReply {
        sd_bus_message *call, *reply;
} HeldReply;

static void release_reply(void *payload, const Error *error) {
        HeldReply *held = payload;

        if (error)
                (void) bus_reply_error(held->call, error);
        else
                (void) sd_bus_send(NULL, held->reply, NULL);

        sd_bus_message_unref(held->call);
        sd_bus_message_unref(held->reply);
        free(held);
}

int manager_reply(Manager *m, sd_bus_message *call, sd_bus_message *reply) {
        HeldReply *held = new0(HeldReply, 1);

        *held = (HeldReply) { sd_bus_message_ref(call), reply };
        gate_hold(m->gate, release_reply, held);
        return 1;
}

int manager_reply_values(Manager *m, sd_bus_message *call, const char *types, ...) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        va_list ap;

        int r = sd_bus_message_new_method_return(call, &reply);
        if (r < 0)
                return r;

        va_start(ap, types);
        r = sd_bus_message_appendv(reply, types, ap);
        va_end(ap);
        return r < 0 ? r : manager_reply(m, call, TAKE_PTR(reply));
}

int manager_reply_json(Manager *m, sd_bus_message *call, Json *result) {
        _cleanup_free_ char *text = json_format_for_bus(result);

        json_object_put(result);
        return manager_reply_values(m, call, "s", text);
}

static void on_tick(void *userdata) {
        engine_tick(manager_engine(userdata));
}

static void on_idle(void *userdata) {
        Manager *m = userdata;
        _cleanup_free_ char *connection = member_describe(&m->member);
        size_t n_nodes = 0;
        const Node *node;

        TAILQ_FOREACH(node, &m->engine.model.nodes, link)
                n_nodes += node->is_connected;

        if (member_identity(&m->member))
                daemon_status(m->daemon, false, "%s Nodes: %zu. Unfinished turns: %zu.", connection, n_nodes,
                              m->engine.model.n_open_turns);
        else
                daemon_status(m->daemon, false, "%s", connection);
}

Engine *manager_engine(Manager *m) {
        m->engine.now = ticker_poke(&m->ticker);
        m->engine.time_of_day = clock_now(CLOCK_REALTIME);
        return &m->engine;
}

static void probe_relay(void *userdata) {
        uplink_probe(((Manager *) userdata)->member.uplink);
}

static void release_stamp(void *payload, const Error *error) {
        Manager *m = payload;

        if (!error && !isempty(m->engine.model.next_stamp))
                uplink_leave_stamp(m->member.uplink, m->engine.model.next_stamp);
}

static void leave_stamp(void *userdata) {
        gate_hold(((Manager *) userdata)->gate, release_stamp, userdata);
}

static const EngineActions engine_actions = {
        .send = links_send,
        .disconnect = links_disconnect,
        .probe_relay = probe_relay,
        .leave_stamp = leave_stamp,
        .answer = tools_answer_wait,
        .fence = caller_fence,
        .agent_changed = agent_bus_changed,
        .log_grew = agent_bus_log_grew,
        .completed = hub_bus_completed,
        .hooks_changed = feeds_poke,
        .petitioned = petition_bus_changed,
        .reached = story_reached,
};

static void on_revocations(void *userdata) {
        Manager *m = userdata;
        Identity *identity = member_identity(&m->member);
        Node *node;

        TAILQ_FOREACH(node, &m->engine.model.nodes, link)
                if (identity && node->offer && identity_is_revoked(identity, &node->key))
                        engine_node_revoked(manager_engine(m), node);
}

static int start_engine(Manager *m, Error *error) {
        int r = store_load(m->db, &m->engine.model, error);

        if (r < 0)
                return r;

        engine_start(manager_engine(m));
        links_name_undialled(m);
        on_revocations(m);
        if (uplink_connection(m->member.uplink))
                engine_relay_up(&m->engine, m->relay_stamp);
        return 0;
}

/* Memory is ahead of the disk. Starting over from the disk is what a restart would do, and is as safe. */
static void on_rollback(void *userdata) {
        Manager *m = userdata;
        Error error;

        bus_service_forget_callers(m->bus);
        links_reset(m);
        /* Letting the callers go has made writes and replies that belong to the old model. */
        gate_discard(m->gate);
        model_done(&m->engine.model);

        if (start_engine(m, &error) < 0) {
                log_error("%s", error.message);
                (void) sd_event_exit(m->daemon->event, -EIO);
        }

        feeds_reset(m);
        /* What has fallen due would be written again at once, and take every read down with it. */
        m->engine.next_tick = MAX(m->engine.next_tick, m->engine.now + 2 * USEC_PER_SEC);
}

static void on_relay_heard(void *userdata) {
        engine_relay_heard(manager_engine(userdata));
}

static void on_stamped(const char *stamp, void *userdata) {
        Manager *m = userdata;

        STRING_COPY(m->relay_stamp, stamp);
        engine_stamped(manager_engine(m), stamp);
}

/* The secret comes from the machine's key, so that a copy of the store from any time can use it. */
static void set_keys(Manager *m) {
        const Identity *identity = member_identity(&m->member);

        if (!identity)
                return;

        m->engine.secret = hkdf_sha256(&identity->private_key, "nfltr turn id v1");
        m->engine.approver_key =
                identity->self.role == ROLE_OWNER ? identity->fleet_private_key : identity->private_key;
        m->engine.fleet_key = identity->fleet_key;
}

static void on_relay_change(bool is_up, void *userdata) {
        Manager *m = userdata;

        member_announce(&m->member);
        if (is_up) {
                m->has_met_relay = true;
                STRING_COPY(m->relay_stamp, uplink_stamp(m->member.uplink));
                engine_relay_up(manager_engine(m), m->relay_stamp);
                owner_retry_revocations(m);
                feeds_relay_up(m);
        } else {
                set_keys(m);
                engine_relay_down(manager_engine(m));
                links_forget_presence(m);
        }
        devices_relay_changed(m);
}

static const MemberHandler member_handler = {
        .path = HUB_PATH,
        .uplink = { on_relay_change, owner_on_incoming, on_relay_heard, links_on_presence, on_stamped },
        .on_revocations = on_revocations,
        .on_leaving_relay = owner_on_leaving_relay,
};

void manager_done(Manager *m) {
        static const Error stopping = { ERROR_DAEMON_UNREACHABLE, "The hub is stopping. Call again." };

        if (m->gate) {
                /* Or one caller's leases would pass to the next, who could not acknowledge them either. */
                engine_fail_waits(&m->engine, &stopping);
                if (m->bus)
                        bus_service_forget_callers(m->bus);
                owner_done(m);
                m->gate = gate_free(m->gate);
        }
        devices_done(m);
        feeds_done(m);
        links_done(m);
        member_done(&m->member);
        bus_service_free(m->bus);
        model_done(&m->engine.model);
        database_free(m->db);
        ticker_done(&m->ticker);
}

int manager_init(Manager *m, Daemon *daemon, Error *error) {
        TunnelSettings tunnels;
        int r;

        *m = (Manager) { daemon, .ticker = { daemon->event, &m->engine.next_tick, steady_now, on_tick,
                                             on_idle, m } };
        m->engine = (Engine) { .writes = &store_writes, .actions = &engine_actions, .userdata = m };
        model_init(&m->engine.model);
        TAILQ_INIT(&m->links);
        TAILQ_INIT(&m->due_links.links);
        TAILQ_INIT(&m->handshakes.links);
        TAILQ_INIT(&m->visitors);
        TAILQ_INIT(&m->followers);
        TAILQ_INIT(&m->peeks);
        TAILQ_INIT(&m->inspections);
        TAILQ_INIT(&m->feeds);

        if ((r = load_config(m, &tunnels, error)) < 0 ||
            (r = store_open(daemon->state_directory, &m->db, error)) < 0)
                return r;

        m->engine.store = m->db;
        database_on_failure(m->db, daemon_die);
        m->gate = gate_new(daemon->event, m->db, on_rollback, m);
        if ((r = member_init(&m->member, daemon, &member_handler, m, error)) < 0 ||
            (r = manager_serve_bus(m, error)) < 0)
                return r;

        daemon->on_reload = reload;
        daemon->userdata = m;
        tunnels_configure(m->member.tunnels, &tunnels);
        set_keys(m);
        devices_start(m);
        return start_engine(m, error);
}
