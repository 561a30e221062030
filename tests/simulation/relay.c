/* The relay's router, streams and server, with a store that holds only stamps and mail. */

#include "blob-audit.h"
#include "mail.h"
#include "relay/blob-service.h"
#include "relay/mailbox-service.h"
#include "relay/presence-service.h"
#include "relay/server.h"
#include "relay/streams.h"
#include "world.h"

#define JOBS_MAX 256

struct Store {
        StoreJob jobs[JOBS_MAX];
        size_t n_submitted, n_done;
};

static const ApiMethod *const services[] = { mailbox_methods, presence_methods, blob_methods, NULL };
static Store the_store;
static char stamps[HOSTS_MAX][RANDOM_ID_SIZE];

void relay_reset(void) {
        memset(stamps, 0, sizeof(stamps));
}

static Key key_hash(const Host *host) {
        Key key = host_key(host);

        return sha256(KEY_BYTES(key));
}

const char *relay_instance_of(const Host *host) {
        const Manager *m = world.relay->manager;
        Key hash = key_hash(host);
        const Machine *machine = world.relay->is_running ? router_authenticate(&m->router, &hash) : NULL;

        return machine && machine->session ? machine->instance_id : "";
}

static void do_job(void *userdata) {
        Store *store = userdata;
        StoreJob job = store->jobs[store->n_done++ % JOBS_MAX];
        Error error = { ERROR_RELAY_DRAINING };

        if (job.mail)
                return job.on_done(
                        &job,
                        world.relay->death == DEATH_NONE && mail_run(job.mail, &error) >= 0 ? NULL : &error);
        if (world.relay->full_until > world.now)
                return job.on_done(&job, &(Error) { ERROR_STORAGE_FULL, "The relay's disk is full." });

        commit_boundary(world.relay);
        for (Host *hub = world.hubs; hub < world.hubs + world.n_hubs && host_is_live(world.relay); hub++) {
                Key hash = key_hash(hub);

                if (key_equal(&hash, &job.key_hash))
                        STRING_COPY(stamps[hub - world.hosts], job.stamp);
        }
        commit_boundary(world.relay);
        job.on_done(&job, NULL);
}

int store_submit(Store *store, const StoreJob *job, Error *error) {
        assert(store->n_submitted - store->n_done < JOBS_MAX);

        store->jobs[store->n_submitted++ % JOBS_MAX] = *job;
        later(world.relay, roll(world.latency), do_job, store);
        return 0;
}

bool store_is_idle(const Store *store) {
        return store->n_done == store->n_submitted;
}

void manager_changed(Manager *m) {
}

int doorway_open(Daemon *daemon, AcceptHandler handler, void *userdata, Doorway **ret, Error *error) {
        network_listen(handler, userdata);
        return 0;
}

Doorway *doorway_free(Doorway *doorway) {
        network_listen(NULL, NULL);
        return NULL;
}

bool relay_has_transfers(const char *account) {
        const Manager *m = world.relay->manager;

        return m && m->blobs && blob_store_count_transfers(m->blobs, account) > 0;
}

static bool account_exists(const char *account, void *userdata) {
        return true;
}

static int start_blobs(Manager *m, Error *error) {
        const char *account;
        const Host *script;

        for (unsigned i = 0; (script = script_host(i, &account)); i++) {
                Key hash = key_hash(script);

                (void) router_add_machine(&m->router, account, script->name, ROLE_SCRIPT, &hash);
        }

        m->config.blobs = blob_config;
        return blob_store_open(m->daemon->event, m->daemon->state_directory, &m->config.blobs,
                               account_exists, NULL, &m->blobs, error);
}

static int start(Host *host, Error *error) {
        Manager *m = host->manager = new0(Manager, 1);

        *m = (Manager) { &host->daemon, .store = &the_store, .services = services + !world.has_triggers };
        the_store.n_submitted = the_store.n_done = 0;
        host->daemon.on_stop = manager_drain;
        host->daemon.userdata = m;
        TAILQ_INIT(&m->clients);
        router_init(&m->router, &stream_actions);

        for (unsigned i = 1; i < world.n_hosts; i++) {
                Key hash = key_hash(&world.hosts[i]);
                Machine *machine = router_add_machine(&m->router, "default", world.hosts[i].name,
                                                      world.hosts[i].role, &hash);

                STRING_COPY(machine->stamp, stamps[i]);
        }
        if (world.has_blobs && start_blobs(m, error) < 0)
                return -EIO;
        return world.has_triggers && mail_start(m, error) < 0 ? -EIO : server_start(m, error);
}

static void stop(Host *host) {
        Manager *m = host->manager;

        while (!store_is_idle(m->store))
                if (the_store.jobs[the_store.n_done % JOBS_MAX].mail)
                        do_job(&the_store);
                else
                        the_store.n_done++;

        api_drain(m);
        if (world.has_triggers)
                mail_stop(m);
        router_done(&m->router);
        server_stop(m);
        blob_store_free(m->blobs);
        require(!filesystem_is_in_use(), "The relay has leaked descriptors.");
        sd_event_source_disable_unref(m->drain_timer);
}

const Program relay_program = { start, stop };
