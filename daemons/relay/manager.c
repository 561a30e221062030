#include "relay/manager.h"
#include "base/config.h"
#include "base/parse.h"
#include "relay/blob-service.h"
#include "relay/mailbox-service.h"
#include "relay/page.h"
#include "relay/presence-service.h"
#include "relay/server.h"
#include "relay/service.h"
#include "relay/share.h"
#include "relay/streams.h"

static const ApiMethod *const services[] = {
        relay_methods, presence_methods, mailbox_methods, webhook_methods,
        blob_methods,  page_methods,     share_methods,   NULL,
};

static const char *parse_public_address(const char *value, void *field) {
        _cleanup_free_ char *host = NULL;

        return parse_address(value, &host, &(uint16_t) { 0 }) < 0 ? "HOST or HOST:PORT" :
                                                                    setting_parse_string(value, field);
}

/* People write it as they would in DNS. */
static const char *parse_share_domain(const char *value, void *field) {
        char domain[HOST_SIZE] = "";

        return !isempty(value) && share_domain_parse(value, domain) < 0 ?
                       "a DNS name with a dot in it, such as share.example.org" :
                       setting_parse_string(domain, field);
}

static const char *parse_pin(const char *value, void *field) {
        RelayConfig *config = field;

        config->has_pin = !isempty(value);
        return setting_parse_bool(value, &config->pin);
}

static const Setting settings[] = {
        { "Address", parse_public_address, offsetof(RelayConfig, address) },
        { "Certificate", setting_parse_path, offsetof(RelayConfig, certificate) },
        { "PrivateKey", setting_parse_path, offsetof(RelayConfig, private_key) },
        { "Pin", parse_pin, 0 },
        { "ShareDomain", parse_share_domain, offsetof(RelayConfig, share_domain) },
        { "ShareCertificate", setting_parse_path, offsetof(RelayConfig, share_certificate) },
        { "SharePrivateKey", setting_parse_path, offsetof(RelayConfig, share_private_key) },
        { "BlobSizeMax", setting_parse_size, offsetof(RelayConfig, blobs.size_max) },
        { "BlobQuota", setting_parse_size, offsetof(RelayConfig, blobs.quota) },
        { "BlobKeepFree", setting_parse_size, offsetof(RelayConfig, blobs.keep_free) },
        { "BlobRetention", setting_parse_duration, offsetof(RelayConfig, blobs.retention) },
        { "BlobStallTimeout", setting_parse_duration, offsetof(RelayConfig, blobs.stall_timeout) },
        {},
};

static void config_done(RelayConfig *config) {
        free(config->address);
        free(config->certificate);
        free(config->private_key);
        free(config->share_domain);
        free(config->share_certificate);
        free(config->share_private_key);
}

static int read_config(const Manager *m, RelayConfig *config, Error *error) {
        int r = config_load(&m->daemon->layout, "relay", settings, config, error);
        if (r < 0)
                return r;
        if (!config->certificate != !config->private_key)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Set both Certificate= and PrivateKey=, or neither.");
        if (!config->share_certificate != !config->share_private_key ||
            (config->share_certificate && !config->share_domain))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "ShareCertificate= and SharePrivateKey= need each other, and ShareDomain=.");
        return 0;
}

int manager_check_config(const Manager *m, Error *error) {
        _cleanup_(config_done) RelayConfig config = {};

        return read_config(m, &config, error);
}

static int load_config(void *userdata, Error *error) {
        _cleanup_(config_done) RelayConfig fresh = { .blobs = BLOB_CONFIG_DEFAULT };
        Manager *m = userdata;
        int r;

        if ((r = read_config(m, &fresh, error)) < 0 || (r = manager_set_up_tls(m, &fresh, error)) < 0)
                return r;

        fresh = EXCHANGE(m->config, fresh);
        if (m->blobs)
                blob_store_reconfigured(m->blobs);
        manager_changed(m);
        return 0;
}

static int on_status_due(sd_event_source *source, void *userdata) {
        Manager *m = userdata;

        if (isempty(m->address.host))
                daemon_status(m->daemon, false, "Not set up. Run `nfltrctl relay init`.");
        else
                daemon_status(m->daemon, false, "Serving %s: %zu of %zu machines connected.",
                              m->config.address, m->router.n_sessions, m->router.n_machines);
        bus_service_emit_changed(m->bus, RELAY_PATH, RELAY_INTERFACE,
                                 (const char *[]) { "Address", "Machines", "Sessions", NULL });
        return 0;
}

void manager_changed(Manager *m) {
        defer_arm(m->daemon->event, &m->status_source, SD_EVENT_PRIORITY_IDLE, on_status_due, m);
}

static void add_machine(const char *account, const char *name, Role role, const Key *key_hash,
                        const char *stamp, const Key *deputy_hash, void *userdata) {
        Machine *machine = router_add_machine(userdata, account, name, role, key_hash);

        STRING_COPY(machine->stamp, stamp);
        if (deputy_hash)
                router_set_deputy(userdata, machine, deputy_hash);
}

static bool account_exists(const char *name, void *userdata) {
        const Account *account =
                INDEX_FIND(&((const Router *) userdata)->accounts_by_name, name, Account, name);

        return account && account->n_machines > 0;
}

static void manager_done(Manager *m) {
        webhooks_save(m, NULL);
        store_free(m->store);
        api_drain(m);
        shares_done(m);
        mail_service_free(m->mail);
        router_done(&m->router);
        server_stop(m);
        blob_store_free(m->blobs);
        bus_service_free(m->bus);
        sd_event_source_disable_unref(m->status_source);
        sd_event_source_disable_unref(m->drain_timer);
        SSL_CTX_free(m->tls);
        SSL_CTX_free(m->share_domain.tls);
        sd_event_source_disable_unref(m->tls_timer);
        free(m->tls_files_version);
        config_done(&m->config);
}

int manager_run(Daemon *daemon, Error *error) {
        _cleanup_(manager_done) Manager m = { .daemon = daemon, .services = services };
        int r;

        TAILQ_INIT(&m.clients);
        router_init(&m.router, &stream_actions);

        if ((r = store_open(daemon->event, daemon->state_directory, add_machine, &m.router, &m.store,
                            error)) < 0 ||
            (r = load_config(&m, error)) < 0 ||
            (r = blob_store_open(daemon->event, daemon->state_directory, &m.config.blobs, account_exists,
                                 &m.router, &m.blobs, error)) < 0 ||
            (r = manager_serve_bus(&m, error)) < 0 || (r = server_start(&m, error)) < 0)
                return r;

        m.mail = mail_service_new(&m);
        daemon->on_stop = manager_drain;
        daemon->on_reload = load_config;
        daemon->userdata = &m;
        return daemon_loop(daemon, error);
}
