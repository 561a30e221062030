#include "faults.h"
#include "callers.h"
#include "workers.h"

#define FAULTS_MAX 12
#define DURATION_MAX (130 * USEC_PER_SEC)
/* How long a node may be cut off, or away after saying so, without losing a turn. */
#define HICCUP_MAX (8 * USEC_PER_SEC)
#define ABSENCE_MAX (14 * USEC_PER_MINUTE)

typedef enum Target {
        ON_RELAY = 1 << 0,
        ON_HUB = 1 << 1,
        ON_NODE = 1 << 2,
        ON_ANY = ON_RELAY | ON_HUB | ON_NODE,
} Target;

typedef struct Fault {
        const char *name;
        Target targets;
        void (*inject)(Host *host, usec_t duration);
        /* What it excuses if it hits a node. */
        Excuse excuse;
} Fault;

static unsigned n_injected;
static bool has_backup[HUBS_PER_WORLD], was_touched[HOSTS_MAX];

/* Returns when it is over. */
static usec_t lasting(usec_t duration) {
        world.calm = MAX(world.calm, world.now + duration);
        return world.now + duration;
}

static void extend(usec_t *until, usec_t duration) {
        *until = MAX(*until, lasting(duration));
}

static void stop(Host *host, usec_t duration) {
        if (host->frozen_until <= world.now)
                host_terminate(host, host->role == ROLE_NODE && one_in(16) ? roll(ABSENCE_MAX) : duration);
}

static void kill_daemon(Host *host, usec_t duration) {
        host_end(host, DEATH_KILL, duration);
}

static void cut_power(Host *host, usec_t duration) {
        host_end(host, DEATH_POWER_LOSS, duration);
}

static void retire(Host *host, usec_t duration) {
        host_end(host, 1 + roll(DEATH_POWER_LOSS), USEC_INFINITY);
}

static void light_fuse(Host *host, usec_t duration) {
        host->fuse = 1 + roll(16);
        host->fuse_death = one_in(2) ? DEATH_KILL : DEATH_POWER_LOSS;
}

static void fail_sync(Host *host, usec_t duration) {
        host->fails_next_sync = true;
}

static void freeze(Host *host, usec_t duration) {
        extend(&host->frozen_until, duration);
        if (host->role == ROLE_NODE && duration > HICCUP_MAX)
                audit_excuse(host, EXCUSE_ANY_FAILURE);
}

static void wake(void *userdata) {
        Host *host = userdata;

        if (host->frozen_until > world.now)
                later(NULL, host->frozen_until - world.now, wake, host);
        else
                node_set_asleep(host, false);
}

static void fall_asleep(void *userdata) {
        Host *host = userdata;
        usec_t duration = one_in(8) ? roll(ABSENCE_MAX) : roll_span(DURATION_MAX);

        extend(&host->asleep_until, duration);
        extend(&host->frozen_until, duration);
        wake(host);
}

static void suspend(Host *host, usec_t duration) {
        node_set_asleep(host, true);
        later(NULL, lasting(2 * world.latency + USEC_PER_MSEC) - world.now, fall_asleep, host);
}

static void partition(Host *host, usec_t duration) {
        unsigned ways = 1 + roll(3);

        if (ways & 1)
                extend(&host->mute_until, duration);
        if (ways & 2)
                extend(&host->deaf_until, duration);
        if (host->role == ROLE_NODE && duration > HICCUP_MAX)
                audit_excuse(host, EXCUSE_ANY_FAILURE);
}

static void cut_connections(Host *host, usec_t duration) {
        network_cut(host, false);
}

static void kill_connections(Host *host, usec_t duration) {
        network_cut(host, true);
}

static void fill_disk(Host *host, usec_t duration) {
        extend(&host->full_until, duration);
}

/* A daemon reads the time of day only when it starts. */
static void set_clock(Host *host, usec_t duration) {
        host->wall_offset += roll_span(400 * USEC_PER_DAY) * (one_in(2) ? 1 : (usec_t) -1);
        if (one_in(2))
                host_end(host, DEATH_KILL, duration);
}

static void delete_state(Host *node) {
        disk_wipe(node);
        workers_wipe(node);
}

static void wipe(Host *node, usec_t duration) {
        node->repair = delete_state;
        host_end(node, DEATH_KILL, duration);
}

static void put_backup_back(Host *hub) {
        tally("fault: hub restored from a backup");
        disk_restore(hub, COPY_BACKUP);
        audit_restore(hub);
        jobs_forget(hub);
        triggers_excuse(hub);
        watchers_excuse(hub);
}

static void restore(void *userdata) {
        Host *hub = userdata, *node = &world.nodes[roll(world.n_nodes)];

        /* Disasters seldom come alone. */
        if (one_in(2)) {
                audit_excuse(node, EXCUSE_ANY_FAILURE | EXCUSE_LOST_RESULTS);
                (one_in(3) ? wipe : kill_daemon)(node, roll(DURATION_MAX));
        }

        hub->repair = put_backup_back;
        host_end(hub, DEATH_KILL, roll_span(DURATION_MAX));
}

static void back_up(Host *hub, usec_t duration) {
        if (!has_backup[hub->number] || one_in(2)) {
                has_backup[hub->number] = true;
                disk_save(hub, COPY_BACKUP);
                audit_backup(hub);
        }
        if (one_in(3))
                cut_connections(hub, 0);
        later(NULL, lasting(one_in(2) ? duration : roll(DURATION_MAX)) - world.now, restore, hub);
}

static void resume(void *userdata) {
        if (!node_set_draining(userdata, false))
                later(NULL, 5 * USEC_PER_SEC, resume, userdata);
}

static void drain(Host *node, usec_t duration) {
        node_set_draining(node, true);
        later(NULL, lasting(duration) - world.now, resume, node);
}

static void abort_turns(Host *node, usec_t duration) {
        node_abort(node);
        drain(node, duration);
}

static usec_t maybe_for_good(usec_t duration) {
        return one_in(3) ? USEC_INFINITY : lasting(duration);
}

static void kill_worker(Host *node, usec_t duration) {
        workers_hurt(node, WORKER_KILL, 0);
}

static void freeze_worker(Host *node, usec_t duration) {
        workers_hurt(node, WORKER_FREEZE, maybe_for_good(duration));
}

static void freeze_launcher(Host *node, usec_t duration) {
        launcher_freeze(node, maybe_for_good(duration));
}

static void disturb_reader(Host *hub, usec_t duration) {
        readers_disturb(hub);
}

static const Fault faults[] = {
        { NULL, ON_HUB, back_up },
        { "fault: restart", ON_ANY, stop },
        { "fault: SIGKILL", ON_ANY, kill_daemon },
        { "fault: power loss", ON_ANY, cut_power },
        { "fault: node gone for good", ON_NODE, retire, EXCUSE_ANY_FAILURE | EXCUSE_LOST_RESULTS },
        { NULL, ON_ANY, light_fuse },
        { NULL, ON_ANY, fail_sync },
        { "fault: SIGSTOP", ON_ANY, freeze },
        { "fault: suspend", ON_NODE, suspend },
        { "fault: partition", ON_ANY, partition },
        { "fault: connections reset", ON_ANY, cut_connections },
        { "fault: connections silently dead", ON_ANY, kill_connections },
        { "fault: full disk", ON_ANY, fill_disk, EXCUSE_ANY_FAILURE },
        { "fault: clock jump", ON_HUB | ON_NODE, set_clock },
        { "fault: node wiped", ON_NODE, wipe, EXCUSE_ANY_FAILURE | EXCUSE_LOST_RESULTS },
        { "fault: drain", ON_NODE, drain },
        { "fault: abort", ON_NODE, abort_turns, EXCUSE_ANY_FAILURE },
        { "fault: worker killed", ON_NODE, kill_worker, EXCUSE_ANY_FAILURE },
        { "fault: worker frozen", ON_NODE, freeze_worker, EXCUSE_ANY_FAILURE },
        { "fault: launcher frozen", ON_NODE, freeze_launcher, EXCUSE_ANY_FAILURE },
        { "fault: reader leaves or session competes", ON_HUB, disturb_reader },
};

static Target target_of(const Host *host) {
        return host == world.relay ? ON_RELAY : host->role == ROLE_NODE ? ON_NODE : ON_HUB;
}

static void inject_at(const Fault *fault, Host *host, usec_t duration) {
        trace("%s at %s, %.3f s", fault->name ?: "a fault is prepared", host->name,
              (double) duration / USEC_PER_SEC);
        if (fault->name)
                tally(fault->name);
        if (host->role == ROLE_NODE)
                audit_excuse(host, fault->excuse);

        /* One fault can hide an announcement, or prolong another. */
        n_injected++;
        was_touched[host - world.hosts] = true;
        for (Host *node = world.nodes; node < world.nodes + world.n_nodes && n_injected > 1; node++)
                if (was_touched[node - world.hosts])
                        audit_excuse(node, EXCUSE_ANY_FAILURE);

        fault->inject(host, duration);
}

static void inject(void *userdata) {
        const Fault *fault = userdata;
        usec_t duration = one_in(3) ? roll(DURATION_MAX) : roll_span(DURATION_MAX);
        Host *host;

        do
                host = &world.hosts[roll(world.n_hosts)];
        while (!(fault->targets & target_of(host)));
        inject_at(fault, host, duration);
}

static void inject_at_relay(void *userdata) {
        const Fault *fault;

        do
                fault = &faults[roll(ELEMENTSOF(faults))];
        while (!(fault->targets & ON_RELAY));
        inject_at(fault, world.relay, roll_span(HICCUP_MAX));
}

void faults_plan_for_relay(usec_t delay) {
        later(NULL, lasting(delay) - world.now, inject_at_relay, NULL);
}

void faults_cut_relays_power(void) {
        inject_at(&(Fault) { "fault: power loss after the last blob", ON_RELAY, cut_power }, world.relay, 0);
}

void faults_plan(const usec_t *times, size_t n_times) {
        /* A seed has only a few kinds, so that those meet often. */
        const Fault *kinds[5];
        size_t n_kinds = 1 + roll(ELEMENTSOF(kinds)), n_faults = roll(1 + roll(FAULTS_MAX) + 1);

        n_injected = 0;
        memset(has_backup, 0, sizeof(has_backup));
        memset(was_touched, 0, sizeof(was_touched));
        for (size_t i = 0; i < n_kinds; i++)
                kinds[i] = &faults[roll(ELEMENTSOF(faults))];
        /* A restore has the most ways to go wrong. */
        if (one_in(4))
                kinds[0] = &faults[0];

        for (size_t i = 0; i < n_faults; i++) {
                usec_t time = times[roll(n_times)];

                time += one_in(2) ? roll(6 * world.latency) : roll_span(RUN_TIME_MAX);
                later(NULL, lasting(one_in(4) ? roll(time) : time) - world.now, inject,
                      (void *) kinds[roll(n_kinds)]);
        }
}
