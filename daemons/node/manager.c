#include <systemd/sd-id128.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "node/approvals.h"
#include "node/credential.h"
#include "node/diagnosis.h"
#include "node/hubs.h"
#include "node/inspection.h"
#include "node/store.h"
#include "node/worker-files.h"
#include "node/worker.h"

/* After a write has failed, new turns are refused for this long. It outlasts a hub's pause before it
 * redials. */
#define FULL_DISK_PAUSE (8 * USEC_PER_SEC)

const Error disk_full = { ERROR_STORAGE_FULL, "The node's disk is full. Free some space there." };

static usec_t boot_time(void) {
        return clock_now(CLOCK_BOOTTIME);
}

static void on_tick(void *userdata) {
        ledger_tick(manager_ledger(userdata));
}

static const Channel__Flavor *first_broken_flavor(const Manager *m) {
        for (size_t i = 0; i < m->offer->n_flavors; i++)
                if (!isempty(m->offer->flavors[i]->problem))
                        return m->offer->flavors[i];
        return NULL;
}

static void on_idle(void *userdata) {
        Manager *m = userdata;
        _cleanup_free_ char *connection = member_describe(&m->member);
        const Channel__Flavor *broken = first_broken_flavor(m);

        daemon_status(m->daemon, false, "%s Agents: %u of %u.%s %s", connection, m->ledger.n_running,
                      m->offer->max_agents, m->ledger.is_draining ? " Draining." : "",
                      broken ? broken->problem : "");
        if (EXCHANGE(m->announced_running, m->ledger.n_running) != m->ledger.n_running)
                bus_service_emit_changed(m->bus, NODE_PATH, NODE_INTERFACE,
                                         (const char *[]) { "RunningAgents", NULL });
}

Ledger *manager_ledger(Manager *m) {
        m->ledger.now = ticker_poke(&m->ticker);
        return &m->ledger;
}

static void update_offer(Manager *m) {
        proto_free(EXCHANGE(m->offer, abilities_offer(&m->abilities)));
        m->ledger.offer = m->offer;
        ledger_offer_changed(manager_ledger(m));
        bus_service_emit_changed(m->bus, NODE_PATH, NODE_INTERFACE, NULL);

        for (size_t i = 0; i < m->offer->n_flavors && m->abilities.n_reloads == 0; i++)
                if (!isempty(m->offer->flavors[i]->problem))
                        log_warning("Cannot run %s: %s", m->offer->flavors[i]->name,
                                    m->offer->flavors[i]->problem);
}

void manager_take_probe(Manager *m, const Launcher__Reply *reply) {
        Launcher__Reply silence = LAUNCHER__REPLY__INIT;

        silence.error = (char *) "nfltr-launcher ended without an answer. Its log says why.";
        proto_free(EXCHANGE(m->abilities.probe, proto_duplicate(reply ?: &silence)));
        update_offer(m);
}

static void on_probed(const LauncherRequest *request, const Launcher__Reply *reply) {
        Manager *m = request->userdata;

        if (request->reload)
                m->abilities.n_reloads--;
        else
                m->is_probing = false;
        manager_take_probe(m, reply);
}

static void on_inspected(const Git__Reply *reply, void *userdata) {
        Manager *m = userdata;

        string_replace(&m->abilities.checkout, reply->name);
        string_replace(&m->abilities.checkout_problem, reply->error);
        m->inspection = helper_free(m->inspection);
        update_offer(m);
}

void manager_probe(Manager *m) {
        Git__Request request = GIT__REQUEST__INIT;

        request.url = m->abilities.config.workspace;
        if (request.url && isempty(m->abilities.checkout) && !m->inspection)
                m->inspection = helper_start(m->daemon->event, &request, on_inspected, m);

        if ((!m->abilities.probe || first_broken_flavor(m)) && !EXCHANGE(m->is_probing, true))
                launcher_submit(m->launcher, &(LauncherRequest) { LAUNCHER__OPERATION__OPERATION_PROBE,
                                                                  .on_reply = on_probed, .userdata = m });
}

static int reload(void *userdata, Error *error) {
        _cleanup_(node_config_done) NodeConfig fresh = {};
        Manager *m = userdata;
        int r;

        if ((r = node_config_load(&m->daemon->layout, &fresh, error)) < 0 ||
            (r = policy_load(&fresh, &m->abilities.policy, error)) < 0)
                return r;

        node_config_replace(&m->abilities.config, &fresh);
        m->abilities.policy_problem = mfree(m->abilities.policy_problem);

        m->abilities.n_reloads++;
        launcher_submit(m->launcher,
                        &(LauncherRequest) { LAUNCHER__OPERATION__OPERATION_PROBE, .reload = true,
                                             .on_reply = on_probed, .userdata = m });
        hubs_review(m);
        tunnels_configure(m->member.tunnels, &m->abilities.config.tunnels);
        uplink_update_labels(m->member.uplink);
        update_offer(m);
        return 0;
}

int manager_set_credential(Manager *m, const char *typed, Error *error) {
        _cleanup_free_ char *credential = NULL;

        int r = credential_store(m->daemon->state_directory, typed, &credential, error);
        if (r < 0)
                return r;

        log_info("Stored a new model credential.");
        free(EXCHANGE(m->abilities.credential, TAKE_PTR(credential)));
        update_offer(m);
        manager_probe(m);
        return 0;
}

static int load_abilities(Manager *m, Error *error) {
        int r = node_config_load(&m->daemon->layout, &m->abilities.config, error);
        if (r < 0)
                return r;

        /* The node starts all the same, because running turns have results to deliver. */
        if (policy_load(&m->abilities.config, &m->abilities.policy, error) < 0)
                m->abilities.policy_problem = xstrdup(error->message);

        m->abilities.credential = credential_load(m->daemon->state_directory);
        m->ledger.offer = m->offer = abilities_offer(&m->abilities);
        return 0;
}

static const LedgerActions ledger_actions = {
        .send = hubs_send,
        .prepare = worker_prepare,
        .launch = worker_launch,
        .steer = worker_steer,
        .take_verdict = worker_take_verdict,
        .take_bundle_piece = worker_take_bundle_piece,
        .watch = worker_watch,
        .pull = worker_pull,
        .stop = worker_stop,
        .kill = worker_kill,
        .forget = worker_forget,
        .archive = hubs_archive,
};

static void on_revocations(void *userdata) {
        Manager *m = userdata;
        Identity *identity = member_identity(&m->member);
        Patron *patron;
        Key key;

        TAILQ_FOREACH(patron, &m->ledger.patrons, link)
                if (identity && hex_decode(patron->key, key.bytes, KEY_SIZE) >= 0 &&
                    identity_is_revoked(identity, &key))
                        ledger_patron_revoked(manager_ledger(m), patron);
}

static int start_ledger(Manager *m, Error *error) {
        m->disk_bytes_at_most = UINT64_MAX;
        approvals_start(m);

        int r = store_load(m->db, manager_ledger(m), error);
        if (r < 0)
                return r;

        workers_adopt(m);
        on_revocations(m);
        return 0;
}

/* Memory is ahead of the disk. Starting over from the disk is what a restart would do, and is as safe. */
static void on_rollback(void *userdata) {
        Manager *m = userdata;
        Error error;

        m->full_until = boot_time() + FULL_DISK_PAUSE;
        hubs_reset(m, &disk_full);
        workers_release(m);
        ledger_unload(&m->ledger);
        gate_discard(m->gate);

        if (start_ledger(m, &error) < 0) {
                log_error("%s", error.message);
                (void) sd_event_exit(m->daemon->event, -EIO);
        }
}

static void on_relay_change(bool is_up, void *userdata) {
        Manager *m = userdata;

        member_announce(&m->member);
        (void) manager_ledger(m);
}

static char *const *get_labels(void *userdata) {
        return ((const Manager *) userdata)->abilities.config.labels;
}

static const MemberHandler member_handler = {
        .path = NODE_PATH,
        .is_node = true,
        .uplink = { on_relay_change, hubs_on_incoming, .get_labels = get_labels },
        .on_revocations = on_revocations,
};

static void on_sleep(bool is_asleep, void *userdata) {
        hubs_set_asleep(userdata, is_asleep);
}

/* The node stops after its agents. Until then, each slot that they free would fail one queued turn after
 * another. */
static void on_shutdown(bool is_coming, void *userdata) {
        Ledger *ledger = manager_ledger(userdata);

        ledger->is_shutting_down = is_coming;
        ledger_offer_changed(ledger);
}

void manager_done(Manager *m) {
        sleep_watch_free(m->sleep_watch);
        gate_free(m->gate);
        hubs_leave(m);
        member_done(&m->member);
        launcher_client_free(m->launcher);
        diagnoses_cancel(m);
        inspections_done(m);
        workers_release(m);
        ledger_done(&m->ledger);
        bus_service_free(m->bus);
        database_free(m->db);
        proto_free(m->offer);
        abilities_done(&m->abilities);
        files_stop(m);
        helper_free(m->inspection);
        ticker_done(&m->ticker);
}

int manager_init(Manager *m, Daemon *daemon, Error *error) {
        _cleanup_free_ char *launcher_socket = layout_socket_path(&daemon->layout, "launcher");
        sd_id128_t boot_id = {};
        int r;

        *m = (Manager) { daemon,
                         .ticker = { daemon->event, &m->ledger.next_tick, boot_time, on_tick, on_idle, m },
                         .spool_directory = -1 };
        m->ledger = (Ledger) { .writes = &store_writes, .actions = &ledger_actions, .userdata = m };
        ledger_init(&m->ledger);
        TAILQ_INIT(&m->visitors);
        TAILQ_INIT(&m->inspections);
        TAILQ_INIT(&m->stragglers);
        (void) sd_id128_get_boot(&boot_id);
        sd_id128_to_string(boot_id, m->ledger.boot_id);

        if ((r = load_abilities(m, error)) < 0 ||
            (r = store_open(daemon->state_directory, &m->db, error)) < 0)
                return r;

        m->ledger.store = m->db;
        database_on_failure(m->db, daemon_die);
        m->gate = gate_new(daemon->event, m->db, on_rollback, m);
        m->launcher = launcher_client_new(daemon->event, launcher_socket);
        if ((r = member_init(&m->member, daemon, &member_handler, m, error)) < 0 ||
            (r = manager_serve_bus(m, error)) < 0 || (r = files_start(m, error)) < 0 ||
            (r = start_ledger(m, error)) < 0)
                return r;

        daemon->on_reload = reload;
        daemon->userdata = m;
        tunnels_configure(m->member.tunnels, &m->abilities.config.tunnels);
        m->sleep_watch = sleep_watch_new(daemon, on_sleep, on_shutdown, m);
        manager_probe(m);
        return 0;
}
