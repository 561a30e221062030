#include "relay/service.h"
#include "base/log.h"
#include "net/token.h"
#include "relay/server.h"

typedef struct Exchange {
        Manager *manager;
        const UnaryMethod *method;
        Key key_hash;
        const Account *account;
        /* NULL once the client has left. The exchange then lives on until the store is done with it. */
        Call *call;
        bool is_in_store;
        /* The caller's name, or its address if it has no key. */
        char asker[NAME_SIZE];
} Exchange;

struct UnaryMethod {
        const char *path;
        const ProtobufCMessageDescriptor *request_type;
        enum {
                ANYONE,
                ANY_MACHINE,
                OWNER
        } access;
        /* Answers, now or through the store, unless it fails. */
        int (*serve)(Exchange *x, Machine *caller, const void *request, Error *error);
};

static void answer(Exchange *x, const void *response, const Error *error) {
        if (error && (error->code == ERROR_TOKEN_REFUSED || error->code == ERROR_PERMISSION_DENIED))
                log_record(RECORD(DENIED, .account = x->account ? x->account->name : NULL,
                                  .asked_by = x->asker, .reason = error_name(error->code)),
                           "Denied %s to %s: %s", basename(x->method->path), x->asker, error->message);
        if (x->call && !error)
                call_send(x->call, response);
        call_finish(x->call, error);
        free(x);
}

static int submit(Exchange *x, StoreJob *job, Error *error) {
        job->userdata = x;

        int r = store_submit(x->manager->store, job, error);
        x->is_in_store = r >= 0;
        return r;
}

static void add_machine(const Exchange *x, const StoreJob *job) {
        Manager *m = x->manager;
        const Machine *known = router_authenticate(&m->router, &job->key_hash);

        /* A joiner repeats itself for as long as the owner is away. */
        if (known && known->role != ROLE_NONE)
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
        answer(x, &machine, error);
}

static int serve_redeem(Exchange *x, Machine *caller, const void *message, Error *error) {
        StoreJob job = { STORE_REDEEM, .on_done = on_redeemed };
        const Relay__RedeemRequest *request = message;

        if (request->ticket.len != KEY_SIZE || !PROTO_COPY(job.key_hash.bytes, request->key_hash))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A ticket and a key hash have 32 bytes each.");

        STRING_COPY(job.account, x->account ? x->account->name : "");
        job.ticket_hash = sha256(proto_bytes(request->ticket));
        (void) name_normalize(request->name, job.name);
        return submit(x, &job, error);
}

static int serve_identify(Exchange *x, Machine *caller, const void *message, Error *error) {
        Relay__Machine machine = machine_describe(caller);

        answer(x, &machine, NULL);
        return 0;
}

static void on_invited(const StoreJob *job, const Error *error) {
        answer(job->userdata, &(Relay__Empty) RELAY__EMPTY__INIT, error);
}

static int serve_invite(Exchange *x, Machine *caller, const void *message, Error *error) {
        const Relay__InviteRequest *request = message;
        StoreJob job = { STORE_INVITE, .role = (Role) request->role,
                         .ttl = request->ttl_seconds * USEC_PER_SEC, .on_done = on_invited };

        if (name_normalize(request->name, job.name) < 0 ||
            !PROTO_COPY(job.ticket_hash.bytes, request->ticket_hash) ||
            (job.role != ROLE_NODE && job.role != ROLE_HUB) || job.ttl == 0 || job.ttl > INVITATION_TTL_MAX)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "An invitation needs a name, a ticket hash of 32 bytes, the role node or hub, and "
                        "a lifetime of at most 30 days.");

        STRING_COPY(job.account, caller->account->name);
        return submit(x, &job, error);
}

static void on_shared(const StoreJob *job, const Error *error) {
        if (!error && job->ttl == 0)
                router_remove_guests(&((Exchange *) job->userdata)->manager->router, job->account);
        on_invited(job, error);
}

static int serve_share(Exchange *x, Machine *caller, const void *message, Error *error) {
        const Relay__ShareRequest *request = message;
        StoreJob job = { STORE_SHARE, .ttl = request->ttl_seconds * USEC_PER_SEC, .on_done = on_shared };

        if (!PROTO_COPY(job.ticket_hash.bytes, request->ticket_hash) || job.ttl > INVITATION_TTL_MAX)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A shared ticket needs a hash of 32 bytes and a lifetime of at most 30 days.");

        STRING_COPY(job.account, caller->account->name);
        return submit(x, &job, error);
}

static void on_admitted(const StoreJob *job, const Error *error) {
        if (!error)
                add_machine(job->userdata, job);
        on_invited(job, error);
}

static int serve_admit(Exchange *x, Machine *caller, const void *message, Error *error) {
        const Relay__AdmitRequest *request = message;
        StoreJob job = { STORE_ADMIT, .role = (Role) request->role, .may_replace = request->replace,
                         .on_done = on_admitted };

        if (name_normalize(request->name, job.name) < 0 ||
            !PROTO_COPY(job.key_hash.bytes, request->key_hash) ||
            (job.role != ROLE_NODE && job.role != ROLE_HUB))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A machine needs a name, a key hash of 32 bytes, and the role node or hub.");

        STRING_COPY(job.account, caller->account->name);
        return submit(x, &job, error);
}

static void on_revoked(const StoreJob *job, const Error *error) {
        Exchange *x = job->userdata;

        if (!error) {
                log_record(
                        RECORD(REVOKED, .machine = job->name, .account = job->account, .asked_by = x->asker),
                        "%s/%s has been revoked by %s.", job->account, job->name, x->asker);
                router_remove_machine(&x->manager->router, job->account, job->name);
                manager_changed(x->manager);
        }
        answer(x, &(Relay__Empty) RELAY__EMPTY__INIT, error);
}

static int serve_revoke(Exchange *x, Machine *caller, const void *message, Error *error) {
        StoreJob job = { STORE_REVOKE, .on_done = on_revoked };

        if (name_normalize(((const Relay__RevokeRequest *) message)->name, job.name) < 0 ||
            streq(job.name, caller->name))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Name a machine other than the owner.");

        STRING_COPY(job.account, caller->account->name);
        return submit(x, &job, error);
}

static int serve_list(Exchange *x, Machine *caller, const void *message, Error *error) {
        size_t n_max = caller->account->n_machines;
        _cleanup_free_ Presence__Peer *peers = new0(Presence__Peer, n_max);
        _cleanup_free_ Presence__Peer **pointers = new0(Presence__Peer *, n_max);
        Presence__ListResponse list = PRESENCE__LIST_RESPONSE__INIT;
        const Machine *machine;

        list.peers = pointers;
        TAILQ_FOREACH(machine, &caller->account->machines, link)
                if (machine->session) {
                        peers[list.n_peers] = machine_presence(machine);
                        pointers[list.n_peers] = &peers[list.n_peers];
                        list.n_peers++;
                }

        answer(x, &list, NULL);
        return 0;
}

static int serve_time(Exchange *x, Machine *caller, const void *message, Error *error) {
        Relay__Time time = RELAY__TIME__INIT;

        time.unix_usec = clock_now(CLOCK_REALTIME);
        answer(x, &time, NULL);
        return 0;
}

static const UnaryMethod methods[] = {
        { RELAY_METHOD("GetTime"), &relay__empty__descriptor, ANY_MACHINE, serve_time },
        { RELAY_METHOD("Redeem"), &relay__redeem_request__descriptor, ANYONE, serve_redeem },
        { RELAY_METHOD("Identify"), &relay__empty__descriptor, ANY_MACHINE, serve_identify },
        { RELAY_METHOD("Invite"), &relay__invite_request__descriptor, OWNER, serve_invite },
        { RELAY_METHOD("Share"), &relay__share_request__descriptor, OWNER, serve_share },
        { RELAY_METHOD("Admit"), &relay__admit_request__descriptor, OWNER, serve_admit },
        { RELAY_METHOD("Revoke"), &relay__revoke_request__descriptor, OWNER, serve_revoke },
        { "/nfltr.presence.v1.Presence/List", &presence__list_request__descriptor, ANY_MACHINE, serve_list },
};

const UnaryMethod *unary_method_find(const char *path) {
        for (size_t i = 0; i < ELEMENTSOF(methods); i++)
                if (streq(methods[i].path, path))
                        return &methods[i];
        return NULL;
}

bool unary_method_is_public(const UnaryMethod *method) {
        return method->access == ANYONE;
}

static int serve(Exchange *x, const void *request, Error *error) {
        /* The key may have been revoked since the call began. */
        Machine *caller = router_authenticate(&x->manager->router, &x->key_hash);

        if (caller && caller->role != ROLE_NONE)
                STRING_COPY(x->asker, caller->name);
        if ((!caller || caller->role == ROLE_NONE) && x->method->access != ANYONE)
                return error_set(error, unknown_key.code, "%s", unknown_key.message);
        if (x->method->access == OWNER && caller->role != ROLE_OWNER)
                return error_set(error, ERROR_PERMISSION_DENIED, "Only the fleet's owner may do this.");
        return x->method->serve(x, caller, request, error);
}

static void on_input(Call *call, void *userdata) {
        _cleanup_proto_ void *request = NULL;
        Exchange *x = userdata;
        Error error;

        if (x->is_in_store)
                return buffer_done(call_input(call));

        int r = frame_take(call_input(call), REQUEST_SIZE_MAX, x->method->request_type, &request);
        if (r == 0 && !call_input_ended(call))
                return;

        if (r <= 0)
                answer(x, NULL, bad_message(r));
        else if (serve(x, request, &error) < 0)
                answer(x, NULL, &error);
}

static void on_close(const Error *error, void *userdata) {
        Exchange *x = userdata;

        x->call = NULL;
        if (!x->is_in_store)
                free(x);
}

void unary_method_serve(const UnaryMethod *method, Manager *m, Call *call, const Key *key_hash,
                        const Account *account, const char *address) {
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };
        Exchange *x = new0(Exchange, 1);

        *x = (Exchange){ m, method, *key_hash, account, call };
        STRING_COPY(x->asker, address);
        call_set_handler(call, &handler, x);
}
