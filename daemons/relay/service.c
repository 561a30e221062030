#include "relay/service.h"
#include "base/log.h"
#include "base/text.h"
#include "net/token.h"
#include "relay/mailbox-service.h"

static int submit(Exchange *x, StoreJob *job, Error *error) {
        STRING_COPY(job->account, x->account ? x->account->name : "");
        job->userdata = x;
        return store_submit(x->manager->store, job, error);
}

static void add_machine(const Exchange *x, const StoreJob *job) {
        Manager *m = x->manager;
        const Machine *known = router_authenticate(&m->router, &job->key_hash);

        /* A joiner repeats itself for as long as the owner is away. */
        if (known && machine_is_enrolled(known))
                return;

        if (job->role != ROLE_NONE) {
                log_record(
                        RECORD(JOINED, .machine = job->name, .account = job->account, .asked_by = x->asker),
                        "%s/%s has joined as %s.", job->account, job->name, role_name(job->role));
                router_remove_machine(&m->router, job->account, job->name);
                manager_changed(m);
        }

        Machine *machine =
                router_add_machine(&m->router, job->account, job->name, job->role, &job->key_hash);
        STRING_COPY(machine->stamp, job->stamp);
}

static void on_redeemed(const StoreJob *job, const Error *error) {
        Relay__Machine machine = RELAY__MACHINE__INIT;
        Exchange *x = job->userdata;

        if (!error)
                add_machine(x, job);

        machine.account = (char *) job->account;
        machine.name = (char *) job->name;
        machine.role = (Trust__Role) job->role;
        exchange_end(x, &machine, error, 0, NULL);
}

static int serve_redeem(Exchange *x, const void *message, Error *error) {
        StoreJob job = { STORE_REDEEM, .on_done = on_redeemed };
        const Relay__RedeemRequest *request = message;

        if (request->ticket.len != KEY_SIZE || !PROTO_COPY(job.key_hash.bytes, request->key_hash))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A ticket and a key hash have 32 bytes each.");

        job.ticket_hash = sha256(proto_bytes(request->ticket));
        (void) name_normalize(request->name, job.name);
        return submit(x, &job, error);
}

static int serve_identify(Exchange *x, const void *message, Error *error) {
        Relay__Machine machine = machine_describe(x->caller);

        exchange_answer(x, &machine);
        return 0;
}

static void answer_empty(const StoreJob *job, const Error *error) {
        exchange_end(job->userdata, &(Relay__Empty) RELAY__EMPTY__INIT, error, 0, NULL);
}

static int serve_invite(Exchange *x, const void *message, Error *error) {
        const Relay__InviteRequest *request = message;
        StoreJob job = { STORE_INVITE, .role = (Role) request->role,
                         .ttl = request->ttl_seconds * USEC_PER_SEC, .on_done = answer_empty };

        if (name_normalize(request->name, job.name) < 0 ||
            !PROTO_COPY(job.ticket_hash.bytes, request->ticket_hash) ||
            (job.role != ROLE_NODE && job.role != ROLE_HUB) || job.ttl == 0 || job.ttl > INVITATION_TTL_MAX)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "An invitation needs a name, a ticket hash of 32 bytes, the role node or hub, and "
                        "a lifetime of at most 30 days.");

        return submit(x, &job, error);
}

static void on_shared(const StoreJob *job, const Error *error) {
        if (!error && job->ttl == 0)
                router_remove_guests(&((Exchange *) job->userdata)->manager->router, job->account);
        answer_empty(job, error);
}

static int serve_share(Exchange *x, const void *message, Error *error) {
        const Relay__ShareRequest *request = message;
        StoreJob job = { STORE_SHARE, .ttl = request->ttl_seconds * USEC_PER_SEC, .on_done = on_shared };

        if (!PROTO_COPY(job.ticket_hash.bytes, request->ticket_hash) || job.ttl > INVITATION_TTL_MAX)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A shared ticket needs a hash of 32 bytes and a lifetime of at most 30 days.");

        return submit(x, &job, error);
}

static void on_admitted(const StoreJob *job, const Error *error) {
        if (!error)
                add_machine(job->userdata, job);
        answer_empty(job, error);
}

static int serve_admit(Exchange *x, const void *message, Error *error) {
        const Relay__AdmitRequest *request = message;
        StoreJob job = { STORE_ADMIT, .role = (Role) request->role, .may_replace = request->replace,
                         .on_done = on_admitted };

        if (name_normalize(request->name, job.name) < 0 ||
            !PROTO_COPY(job.key_hash.bytes, request->key_hash) ||
            (job.role != ROLE_NODE && job.role != ROLE_HUB && job.role != ROLE_SCRIPT))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A machine needs a name, a key hash of 32 bytes, and the role node, hub or script.");

        return submit(x, &job, error);
}

static void on_revoked(const StoreJob *job, const Error *error) {
        Exchange *x = job->userdata;

        if (!error) {
                log_record(
                        RECORD(REVOKED, .machine = job->name, .account = job->account, .asked_by = x->asker),
                        "%s/%s has been revoked by %s.", job->account, job->name, x->asker);
                router_remove_machine(&x->manager->router, job->account, job->name);
                webhooks_forget(x->manager, job->account, job->name);
                manager_changed(x->manager);
        }
        answer_empty(job, error);
}

static int serve_revoke(Exchange *x, const void *message, Error *error) {
        StoreJob job = { STORE_REVOKE, .on_done = on_revoked };

        if (name_normalize(((const Relay__RevokeRequest *) message)->name, job.name) < 0 ||
            streq(job.name, x->asker))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Name a machine other than the owner.");

        return submit(x, &job, error);
}

static int serve_list_scripts(Exchange *x, const void *message, Error *error) {
        _cleanup_free_ struct {
                Relay__Script script;
                Key hash;
        } *entries = new0(typeof(*entries), x->account->n_scripts);
        _cleanup_free_ Relay__Script **pointers = new0(Relay__Script *, x->account->n_scripts);
        Relay__Scripts list = RELAY__SCRIPTS__INIT;
        Machine *machine;

        list.scripts = pointers;
        TAILQ_FOREACH(machine, &x->account->machines, link) {
                if (machine->role != ROLE_SCRIPT)
                        continue;

                Key *hash = &entries[list.n_scripts].hash;
                Relay__Script *script = pointers[list.n_scripts] = &entries[list.n_scripts].script;

                (void) hex_decode(machine->key_hash, hash->bytes, KEY_SIZE);
                relay__script__init(script);
                script->name = machine->name;
                script->key_hash = proto_field(KEY_BYTES(*hash));
                list.n_scripts++;
        }

        exchange_answer(x, &list);
        return 0;
}

static void on_deputized(const StoreJob *job, const Error *error) {
        Exchange *x = job->userdata;

        if (!error && x->caller)
                router_set_deputy(&x->manager->router, x->caller, &job->deputy_hash);
        answer_empty(job, error);
}

static int serve_deputize(Exchange *x, const void *message, Error *error) {
        StoreJob job = { STORE_DEPUTIZE, .on_done = on_deputized };

        if (!PROTO_COPY(job.deputy_hash.bytes, ((const Relay__DeputizeRequest *) message)->key_hash))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A key hash has 32 bytes.");

        const Machine *known = router_authenticate(&x->manager->router, &job.deputy_hash);
        if (known && known != x->caller->deputy)
                return error_set(error, ERROR_ALREADY_EXISTS, "The key is in use.");

        (void) hex_decode(x->caller->key_hash, job.key_hash.bytes, KEY_SIZE);
        return submit(x, &job, error);
}

static int serve_time(Exchange *x, const void *message, Error *error) {
        Relay__Time time = RELAY__TIME__INIT;

        time.unix_usec = clock_now(CLOCK_REALTIME);
        exchange_answer(x, &time);
        return 0;
}

const ApiMethod relay_methods[] = {
        { RELAY_METHOD("GetTime"), NULL, &relay__empty__descriptor, ANY_MACHINE, serve_time },
        /* It costs more than a wrong key: it takes the store's time. */
        { RELAY_METHOD("Redeem"), NULL, &relay__redeem_request__descriptor, ANYONE, serve_redeem,
          .cost = 8 },
        { RELAY_METHOD("Identify"), "GET /v1/identity", &relay__empty__descriptor, ANY_KEY, serve_identify },
        { RELAY_METHOD("Invite"), NULL, &relay__invite_request__descriptor, OWNER, serve_invite },
        { RELAY_METHOD("Share"), NULL, &relay__share_request__descriptor, OWNER, serve_share },
        { RELAY_METHOD("Admit"), NULL, &relay__admit_request__descriptor, OWNER, serve_admit },
        { RELAY_METHOD("ListScripts"), NULL, &relay__empty__descriptor, OWNER, serve_list_scripts },
        { RELAY_METHOD("Deputize"), NULL, &relay__deputize_request__descriptor, ANY_MACHINE,
          serve_deputize },
        { RELAY_METHOD("Revoke"), NULL, &relay__revoke_request__descriptor, OWNER, serve_revoke },
        {},
};
