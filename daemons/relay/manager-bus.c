#include "base/backup.h"
#include "base/findings.h"
#include "base/log.h"
#include "base/metrics.h"
#include "net/certificate-check.h"
#include "net/token.h"
#include "relay/mailbox-service.h"
#include "relay/share.h"

#define OWNER_TOKEN_TTL USEC_PER_DAY

typedef struct Creation {
        sd_bus_message *call;
        Token token;
} Creation;

static int read_account(sd_bus_message *call, char ret[static NAME_SIZE], Error *error) {
        const char *account;

        if (sd_bus_message_read(call, "s", &account) < 0 || name_normalize(account, ret) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "An account's name is " NAME_RULE ".");
        return 0;
}

static void on_account_created(const StoreJob *job, const Error *error) {
        _cleanup_free_ Creation *creation = job->userdata;
        _cleanup_message_ sd_bus_message *call = creation->call;

        if (error) {
                (void) bus_reply_error(call, error);
                return;
        }

        _cleanup_free_ char *token = token_format(&creation->token);

        const char *uid = bus_caller_uid(call);
        log_record(RECORD(INVITED, .account = job->account, .uid = uid),
                   "Issued the owner's token for the account %s to uid %s.", job->account, uid);
        (void) sd_bus_reply_method_return(call, "s", token);
}

static int method_create_account(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        StoreJob job = { STORE_INVITE, .role = ROLE_OWNER, .ttl = OWNER_TOKEN_TTL,
                         .on_done = on_account_created };
        Manager *m = userdata;
        Error error;

        if (read_account(call, job.account, &error) < 0)
                return bus_reply_error(call, &error);
        if (isempty(m->address.host))
                return bus_refuse(call, ERROR_INVALID_ARGUMENT,
                                  "The relay has no Address=. Run `nfltrctl relay init`.");

        Creation *creation = job.userdata = new0(Creation, 1);

        *creation = (Creation) { sd_bus_message_ref(call), { m->address, key_random(), ROLE_OWNER } };
        job.ticket_hash = token_ticket_hash(&creation->token);
        if (store_submit(m->store, &job, &error) < 0)
                on_account_created(&job, &error);
        return 1;
}

static int method_metrics(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_(metrics_done) Metrics out = { "relay" };
        const Manager *m = userdata;

        metrics_add(&out, "machines", m->router.n_machines, "Machines that have joined.");
        metrics_add(&out, "sessions", m->router.n_sessions, "Those that are connected.");
        metrics_add(&out, "connections", m->n_clients, "Open connections.");
        metrics_add(&out, "strangers", m->strangers.n, "Those that have shown no valid key.");
        metrics_add(&out, "waiting_calls", m->n_waiting, "Long polls and transfers that are open.");
        metrics_add(&out, "connections_accepted_total", m->last_serial, "Connections accepted.");
        metrics_add(&out, "unknown_keys_total", m->n_unknown_keys, "Calls with a wrong or revoked key.");
        metrics_add(&out, "limit_hits_total", m->n_limit_hits,
                    "Calls and connections refused or closed because there were too many.");
        metrics_add(&out, "forwarded_bytes_total", m->n_bytes_forwarded, "Bytes passed between machines.");
        mail_add_metrics(m, &out);
        blob_store_add_metrics(m->blobs, &out);
        shares_add_metrics(m, &out);
        metrics_add_store(&out);
        return sd_bus_reply_method_return(call, "s", buffer_string(&out.text));
}

static int method_list_accounts(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const Manager *m = userdata;
        const Account *account;

        int r = sd_bus_message_new_method_return(call, &reply);
        if (r >= 0)
                r = sd_bus_message_open_container(reply, 'a', "(ssuu)");

        TAILQ_FOREACH(account, &m->router.accounts, link) {
                const Machine *machine;
                uint32_t n_sessions = 0;
                const char *owner = "";

                TAILQ_FOREACH(machine, &account->machines, link) {
                        n_sessions += machine->session != NULL;
                        owner = machine->role == ROLE_OWNER ? machine->name : owner;
                }
                if (r >= 0 && account->n_machines > 0)
                        r = sd_bus_message_append(reply, "(ssuu)", account->name, owner,
                                                  (uint32_t) account->n_machines, n_sessions);
        }

        if (r >= 0)
                r = sd_bus_message_close_container(reply);
        return r < 0 ? r : sd_bus_message_send(reply);
}

typedef struct Removal {
        Manager *manager;
        sd_bus_message *call;
} Removal;

static void end_removal(const Error *error, void *userdata) {
        _cleanup_free_ Removal *removal = userdata;
        _cleanup_message_ sd_bus_message *call = removal->call;

        (void) (error ? bus_reply_error(call, error) : sd_bus_reply_method_return(call, NULL));
}

static void on_account_removed(const StoreJob *job, const Error *error) {
        Removal *removal = job->userdata;

        if (error)
                return end_removal(error, removal);

        const char *uid = bus_caller_uid(removal->call);
        log_record(RECORD(REVOKED, .account = job->account, .uid = uid), "Uid %s removed the account %s.",
                   uid, job->account);
        router_empty_account(&removal->manager->router, job->account);
        webhooks_forget(removal->manager, job->account, "");
        manager_changed(removal->manager);
        blob_store_remove_account(removal->manager->blobs, job->account, end_removal, removal);
}

static int method_remove_account(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        StoreJob job = { STORE_REMOVE_ACCOUNT, .on_done = on_account_removed };
        Manager *m = userdata;
        Error error;

        if (read_account(call, job.account, &error) < 0)
                return bus_reply_error(call, &error);

        Removal *removal = job.userdata = new0(Removal, 1);

        *removal = (Removal) { m, sd_bus_message_ref(call) };
        if (store_submit(m->store, &job, &error) < 0)
                on_account_removed(&job, &error);
        return 1;
}

static int method_check_config(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *findings = json_new_array();
        Error error;

        if (manager_check_config(userdata, &error) < 0)
                findings_add_config(findings, "relay", &error);
        return bus_reply_json(call, findings);
}

static int method_check_certificate(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *findings = json_new_array();
        const Manager *m = userdata;

        if (!m->config.certificate || m->address.is_pinned)
                findings_add(findings, "certificate", HEALTH_OK, NULL,
                             "%s, so its dates and name do not matter.",
                             m->address.is_pinned ? "Tokens pin its key" : "Machines see a proxy's");
        else if (!isempty(m->address.host))
                findings_add_certificate(findings, SSL_CTX_get0_certificate(m->tls), m->address.host);
        return bus_reply_json(call, findings);
}

static int get_property(sd_bus *bus, const char *path, const char *interface, const char *property,
                        sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const Manager *m = userdata;

        if (streq(property, "Address"))
                return sd_bus_message_append(reply, "s", strempty(m->config.address));
        return sd_bus_message_append(
                reply, "u",
                (uint32_t) (streq(property, "Machines") ? m->router.n_machines : m->router.n_sessions));
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_PROPERTY("Address", "s", get_property),
        BUS_PROPERTY("Machines", "u", get_property),
        BUS_PROPERTY("Sessions", "u", get_property),
        BUS_METHOD("Metrics", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", text), method_metrics),
        BUS_METHOD("CreateAccount", SD_BUS_ARGS("s", account), SD_BUS_RESULT("s", owner_token),
                   method_create_account),
        BUS_METHOD("ListAccounts", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(ssuu)", accounts), method_list_accounts),
        BUS_METHOD("RemoveAccount", SD_BUS_ARGS("s", account), SD_BUS_NO_RESULT, method_remove_account),
        BACKUP_METHOD(backup_method),
        BUS_METHOD("CheckConfig", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", findings), method_check_config),
        BUS_METHOD("CheckCertificate", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", findings),
                   method_check_certificate),
        SD_BUS_VTABLE_END,
};

static int add_objects(sd_bus *bus, void *userdata) {
        return sd_bus_add_object_vtable(bus, NULL, RELAY_PATH, RELAY_INTERFACE, vtable, userdata);
}

static const char *action(sd_bus_message *call) {
        return "xyz.nfltr.relay.manage";
}

int manager_serve_bus(Manager *m, Error *error) {
        static const BusServiceHandler handler = { RELAY_BUS_NAME, add_objects, action };

        return bus_service_new(m->daemon, &handler, m, &m->bus, error);
}
