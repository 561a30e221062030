#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>

#include "base/parse.h"
#include "blobs.h"
#include "callers.h"
#include "faults.h"
#include "workers.h"

#define FAULT_BOUND (2 * USEC_PER_MINUTE)
/* Time for an announced absence to run out, and then for the longest queue. */
#define QUEUE_BOUND USEC_PER_HOUR
#define POLL_INTERVAL USEC_PER_SEC
#define DESCRIPTORS_MAX 24

World world;
static uint64_t n_histories;

static void set_up(uint64_t seed, unsigned n_hubs, unsigned n_nodes) {
        static const usec_t latencies[] = { USEC_PER_MSEC, 20 * USEC_PER_MSEC, 300 * USEC_PER_MSEC };

        world = (World) { seed, seed << 32, .now = USEC_PER_HOUR, .is_tracing = world.is_tracing };
        world.latency = latencies[roll(ELEMENTSOF(latencies))];
        world.n_hubs = n_hubs ?: (one_in(6) ? 2 : 1);
        world.n_nodes = n_nodes ?: 1 + roll(NODES_PER_WORLD);
        world.has_triggers = seed % 4 == 0;
        world.has_inspection = seed % 4 == 1;
        world.has_blobs = seed % 8 == 3;
        sqlite3_randomness(0, NULL);

        world.relay = host_add(ROLE_NONE, 0, &relay_program);
        world.hubs = world.relay + 1;
        world.nodes = world.hubs + world.n_hubs;
        for (unsigned i = 0; i < world.n_hubs; i++)
                host_add(ROLE_HUB, i, &hub_program);
        for (unsigned i = 0; i < world.n_nodes; i++)
                host_add(ROLE_NODE, i, &node_program);
        relay_reset();
        readers_reset();
}

static void tear_down(Death how) {
        for (Host *host = world.hosts; host < world.hosts + world.n_hosts; host++)
                if (host->is_running)
                        host->death = how;
        hosts_reap();

        for (Host *host = world.hosts; host < world.hosts + world.n_hosts; host++)
                sd_event_source_disable_unref(host->starter);
        loop_forget(NULL);
        network_done();
        workers_done();
        scripts_reset();
        filesystem_done();
        audit_reset();
}

/* Creating the databases anew would take a good part of each seed's time. */
static void make_fresh_disks(void) {
        bool is_tracing = EXCHANGE(world.is_tracing, false);

        set_up(0, HUBS_PER_WORLD, NODES_PER_WORLD);
        world.relay->frozen_until = world.relay->asleep_until = USEC_INFINITY / 2;
        loop_run_until(world.now);
        tear_down(DEATH_STOP);
        for (Host *host = world.hosts; host < world.hosts + world.n_hosts; host++)
                disk_save(host, COPY_FRESH);
        world.is_tracing = is_tracing;
}

static bool looks_are_over(void) {
        for (Host *node = world.nodes; node < world.nodes + world.n_nodes; node++)
                if (node->is_running && node_is_inspecting(node))
                        return false;
        return inspectors_are_done();
}

/* A node's looks are the only real descriptors, and one that is leaked stays among the lowest. */
static unsigned count_descriptors(void) {
        unsigned n = 0;

        for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
                n += fcntl(fd, F_GETFD) >= 0;
        return n;
}

static bool is_over(void) {
        for (Host *host = world.hubs; host < world.hosts + world.n_hosts; host++)
                if (host->role == ROLE_HUB ? !hub_is_idle(host) : host->is_running && workers_remain(host))
                        return false;
        return jobs_are_done() && triggers_are_done() && watchers_are_done() && observer_is_up_to_date() &&
               scripts_are_done() && looks_are_over();
}

/* Returns false if a fault has struck meanwhile. */
static bool run_until_over(usec_t limit) {
        usec_t calm = world.calm;

        while (!is_over() && world.now < calm + limit && world.calm == calm)
                loop_run_until(world.now + POLL_INTERVAL);
        return world.calm == calm;
}

static char **placed_turns(void) {
        char **all = NULL;

        for (Host *hub = world.hubs; hub < world.nodes; hub++) {
                _cleanup_strv_ char **ids = hub_placed_turns(hub);

                STRV_FOREACH(id, ids)
                        strv_add(&all, *id);
        }
        return all;
}

static bool check_that_turns_end(void) {
        while (world.now <= world.calm)
                loop_run_until(world.calm + USEC_PER_SEC - world.calm % USEC_PER_SEC);

        _cleanup_strv_ char **before = placed_turns();
        if (!run_until_over(FAULT_BOUND))
                return false;

        _cleanup_strv_ char **after = placed_turns();
        STRV_FOREACH(id, after)
                require(!strv_contains(before, *id),
                        "The turn %.6s has not ended 2 minutes after the last fault.", *id);

        if (!run_until_over(QUEUE_BOUND))
                return false;
        triggers_conclude();
        require(observer_is_up_to_date(), "Presence has missed a change.");
        require(scripts_are_done(), "A blob has left its file or its charge behind.");
        require(looks_are_over(), "A node has leaked a look.");
        require(is_over(), "A turn has not ended, or has left its worker or files behind.");
        return true;
}

static uint64_t run(uint64_t seed, unsigned boundary, Death death) {
        usec_t times[JOBS_MAX];

        set_up(seed, 0, 0);
        world.chosen_boundary = boundary;
        world.chosen_death = death;
        for (Host *host = world.hosts; host < world.hosts + world.n_hosts; host++)
                disk_restore(host, COPY_FRESH);

        usec_t window = roll_span(RUN_TIME_MAX);
        triggers_plan(window);
        watchers_plan(window);
        observer_plan();

        size_t n_times = jobs_plan(window, times);
        unsigned n_descriptors = world.has_inspection ? count_descriptors() : 0;

        faults_plan(times, n_times);
        inspectors_plan(times, n_times);
        scripts_plan(window);
        for (Host *node = world.nodes; node < world.nodes + world.n_nodes; node++)
                if (one_in(4)) {
                        tally("fault: node joins late");
                        timer_arm(NULL, &node->starter, roll(window + RUN_TIME_MAX), NULL, NULL);
                        world.calm = MAX(world.calm, world.now + window + RUN_TIME_MAX);
                }

        while (!check_that_turns_end())
                continue;
        audit_conclude();
        tear_down(DEATH_KILL);
        require(!world.has_inspection || count_descriptors() == n_descriptors,
                "A node has leaked descriptors.");
        n_histories++;
        return world.digest;
}

/* The same history again, with a crash at each of its commit boundaries in turn. */
static void sweep(uint64_t seed) {
        for (unsigned boundary = 1, n = world.n_boundaries; boundary <= n; boundary++)
                for (Death death = DEATH_KILL; death <= DEATH_POWER_LOSS; death++) {
                        tally("fault: crash at a commit boundary");
                        run(seed, boundary, death);
                }
}

static void on_crash(int signal) {
        violation("The code crashed: %s.", sigdescr_np(signal));
}

/* Any one of these calls may fail, so no seed's audit would notice if all did. */
static void require_successes(void) {
        static const char *const successes[] = { "blob: put", "blob: later part", "blob: read",
                                                 "blob: promise checked", "inspection: answered" };

        for (size_t i = 0; i < ELEMENTSOF(successes); i++)
                require(was_tallied(successes[i]), "No seed had a \"%s\".", successes[i]);
}

static int usage(void) {
        puts("Usage: simulate [--first SEED] [--seeds N] [--sweep] [--twice] [--trace]\n\n"
             "  --sweep  Runs each seed again with a crash at each commit boundary\n"
             "  --twice  Runs each seed again, after another, and compares all that was sent");
        return 2;
}

int main(int argc, char **argv) {
        int is_sweeping = false, is_comparing = false, is_tracing = false;
        const struct option options[] = {
                { "first", required_argument, NULL, 'f' },    { "seeds", required_argument, NULL, 'n' },
                { "sweep", no_argument, &is_sweeping, true }, { "twice", no_argument, &is_comparing, true },
                { "trace", no_argument, &is_tracing, true },  {},
        };
        uint64_t first = 1, n_seeds = 1;

        for (int c; (c = getopt_long(argc, argv, "", options, NULL)) >= 0;)
                if (c == '?' ||
                    (c != 0 && parse_unsigned(optarg, 1, UINT32_MAX, c == 'f' ? &first : &n_seeds) < 0))
                        return usage();

        sigaction(SIGABRT, &(struct sigaction) { .sa_handler = on_crash }, NULL);
        sigaction(SIGSEGV, &(struct sigaction) { .sa_handler = on_crash }, NULL);
        world.is_tracing = is_tracing;
        disk_register();
        make_fresh_disks();

        for (uint64_t seed = first; seed < first + n_seeds; seed++) {
                uint64_t sent = run(seed, 0, DEATH_NONE);

                if (is_sweeping)
                        sweep(seed);
                if (is_comparing) {
                        run(seed + n_seeds, 0, DEATH_NONE);
                        require(run(seed, 0, DEATH_NONE) == sent, "The seed does not replay.");
                }
        }
        if (n_seeds >= 1000)
                require_successes();
        readers_reset();
        print_tallies();
        printf("\nNo violation in %" PRIu64 " seeds and %" PRIu64 " histories.\n\n", n_seeds, n_histories);
        return EXIT_SUCCESS;
}
