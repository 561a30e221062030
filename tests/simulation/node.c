/* The node's manager, ledger, store and forwarding, with a fetch that only takes time. */

#include "base/config.h"
#include "node/diagnosis.h"
#include "node/hubs.h"
#include "node/preparation.h"
#include "workers.h"

struct Preparation {
        Berth berth;
        PreparationHandler handler;
        void *userdata;
        sd_event_source *timer;
};

int berth_plan(const Manager *m, const Turn *turn, const Channel__Workspace *workspace, Berth *ret,
               Error *error) {
        ret->has_checkout = true;
        return 1;
}

static int on_fetched(sd_event_source *source, usec_t now, void *userdata) {
        Preparation *p = userdata;

        p->handler(&p->berth, NULL, p->userdata);
        return 0;
}

Preparation *preparation_start(Manager *m, Turn *turn, const Channel__Workspace *workspace,
                               const Berth *plan, PreparationHandler handler, void *userdata) {
        Preparation *p = new0(Preparation, 1);

        *p = (Preparation) { *plan, handler, userdata };
        timer_arm(m->daemon->event, &p->timer, roll_span(8 * USEC_PER_SEC), on_fetched, p);
        return p;
}

Preparation *preparation_free(Preparation *p) {
        if (p)
                sd_event_source_disable_unref(p->timer);
        return mfree(p);
}

void preparation_resume(Preparation *p) {
}

SleepWatch *sleep_watch_new(Daemon *daemon, SleepHandler on_sleep, SleepHandler on_shutdown,
                            void *userdata) {
        return NULL;
}

SleepWatch *sleep_watch_free(SleepWatch *watch) {
        return NULL;
}

Helper *helper_free(Helper *helper) {
        return NULL;
}

Channel__Offer *abilities_offer(const Abilities *a) {
        Channel__Flavor flavor = CHANNEL__FLAVOR__INIT, *flavors[] = { &flavor };
        Channel__Offer offer = CHANNEL__OFFER__INIT;

        flavor.name = (char *) "claude-code";
        offer.flavors = flavors;
        offer.n_flavors = 1;
        offer.allows_monitors = true;
        offer.allows_inspection = world.has_inspection;
        offer.max_agents = a->config.max_agents;
        return proto_duplicate(&offer);
}

void abilities_configure_job(const Abilities *a, const char *flavor, Worker__Job *job) {
}

void abilities_done(Abilities *a) {
        proto_free(a->probe);
        policy_done(&a->policy);
}

int config_load(const Layout *layout, const char *daemon, const Setting *table, void *config, Error *error) {
        if (table == node_settings)
                ((NodeConfig *) config)->max_agents = 1 + roll(3);
        return 0;
}

void diagnoses_cancel(Manager *m) {
}

int manager_serve_bus(Manager *m, Error *error) {
        return 0;
}

static Manager *enter(Host *node) {
        world.current = node;
        return host_is_live(node) && node->frozen_until <= world.now ? node->manager : NULL;
}

bool node_set_draining(Host *node, bool is_draining) {
        Manager *m = enter(node);

        if (m)
                ledger_set_draining(manager_ledger(m), is_draining);
        return m && !gate_flush(m->gate) && host_is_live(node);
}

void node_abort(Host *node) {
        if (enter(node))
                ledger_abort(manager_ledger(node->manager));
}

bool node_is_inspecting(Host *node) {
        return ((Manager *) node->manager)->n_inspections > 0 && !launcher_is_frozen(node);
}

void node_set_asleep(Host *node, bool is_asleep) {
        if (enter(node))
                hubs_set_asleep(node->manager, is_asleep);
}

static int start(Host *host, Error *error) {
        host->daemon.layout.runtime = host->name;
        return manager_init(host->manager = new0(Manager, 1), &host->daemon, error);
}

static void stop(Host *host) {
        manager_done(host->manager);
}

const Program node_program = { start, stop };
