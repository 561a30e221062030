/* What a device asks for, once its envelope has proved to be genuine and new. */

#include "base/audit.h"
#include "base/text.h"
#include "hub/devices-private.h"
#include "hub/petitions.h"

typedef struct Asking {
        Device *device;
        Session *session;
        Json *request;
        Engine *engine;
} Asking;

static int serve_watch(const Asking *a, Error *error) {
        device_watch(a->device, a->session);
        return 1;
}

/* What the device has shown its owner must be what waits. */
static int find_petition(const Asking *a, Petition **ret, Key *ret_digest, Error *error) {
        if (engine_find_petition(a->engine, strempty(json_get_string(a->request, "petition")), ret, error) <
            0)
                return -ENOENT;

        Key actual = petition_digest(*ret);

        if (hex_decode(strempty(json_get_string(a->request, "digest")), ret_digest->bytes, KEY_SIZE) < 0 ||
            !key_equal(ret_digest, &actual))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "That is not what waits at the hub. Load the page again.");
        return 0;
}

static int require_passkey(const Asking *a, const char *subject, const char *content_key, Error *error) {
        const Pin *pin = &a->device->pin;
        Key challenge = session_challenge(a->session, pin->origin, a->request, subject,
                                          json_get_bytes(a->request, content_key));

        return passkey_verify(&pin->passkey, pin->origin, &challenge, json_get(a->request, "assertion"),
                              error);
}

static int record(const Asking *a, const Hub *hub, const char *deed, const char *subject) {
        const char *id = a->device->pin.id;

        audit(a->device->manager->gate, RECORD(DECIDED, .hub_id = hub->id, .asked_by = id),
              "The device %s has %s %s.", id, deed, subject);
        return 0;
}

/* With a NULL @decision it answers. The petition does not outlive this. */
static int settle(const Asking *a, Decision *decision, const char *deed, Error *error) {
        char id[AGENT_ID_SIZE];
        Petition *p;
        Key digest;

        if (find_petition(a, &p, &digest, error) < 0 ||
            (decision && decision->approves && require_passkey(a, p->id, "digest", error) < 0))
                return -EPERM;

        const Hub *hub = p->hub;

        STRING_COPY(id, p->id);
        if (decision)
                decision->digest = digest;

        int r = decision ? engine_decide(a->engine, id, decision, error) :
                           engine_answer(a->engine, id, json_get_bytes(a->request, "text"), error);
        return r < 0 ? r : record(a, hub, deed, id);
}

static int serve_answer(const Asking *a, Error *error) {
        return settle(a, NULL, "answered", error);
}

static int serve_deny(const Asking *a, Error *error) {
        return settle(a, &(Decision) { .approves = false }, "denied", error);
}

static int serve_approve(const Asking *a, Error *error) {
        return settle(a, &(Decision) { .approves = true }, "approved", error);
}

static int serve_instruct(const Asking *a, Error *error) {
        Hub *hub = model_hub(&a->engine->model, strempty(json_get_string(a->request, "hub_id")));

        if (!hub)
                return error_set(error, ERROR_NOT_FOUND, "There is no such hub id.");
        if (require_passkey(a, hub->id, "text", error) < 0 ||
            engine_instruct(a->engine, hub, json_get_bytes(a->request, "text"), NULL, error) < 0)
                return -EPERM;
        return record(a, hub, "instructed the hub id", hub->id);
}

static const struct {
        const char *type;
        RemoteMode mode;
        /* Returns 1 if no reply is needed. */
        int (*serve)(const Asking *a, Error *error);
} services[] = {
        { "watch", REMOTE_VIEW, serve_watch },      { "answer", REMOTE_APPROVE, serve_answer },
        { "deny", REMOTE_APPROVE, serve_deny },     { "approve", REMOTE_APPROVE, serve_approve },
        { "instruct", REMOTE_ALL, serve_instruct },
};

static int serve(const Asking *a, Error *error) {
        RemoteMode mode = a->device->manager->remote_mode;

        for (size_t i = 0; i < ELEMENTSOF(services); i++) {
                if (!json_string_is(a->request, "type", services[i].type))
                        continue;
                if (mode < services[i].mode)
                        return error_set(
                                error, ERROR_PERMISSION_DENIED,
                                "The hub has RemoteMode=%s, and this needs RemoteMode=%s in hub.conf.",
                                remote_mode_name(mode), remote_mode_name(services[i].mode));
                return services[i].serve(a, error);
        }
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "The hub knows no such request. It may be older than the page.");
}

/* The device and the session may be gone by the time that it is released. */
typedef struct HeldReply {
        Manager *manager;
        char device_id[DEVICE_ID_SIZE], session_id[RANDOM_ID_SIZE];
        uint64_t to;
        Error error;
} HeldReply;

static void release_reply(void *payload, const Error *failure) {
        _cleanup_free_ HeldReply *held = payload;
        Device *d = devices_find(held->manager, held->device_id);
        Session *session = d ? sessions_find(&d->sessions, held->session_id, steady_now()) : NULL;
        const Error *error = held->error.code != ERROR_NONE ? &held->error : failure;

        if (!session)
                return;

        _cleanup_json_ Json *reply = error ? json_new_error(error) : json_new_object();

        json_set_string(reply, "type", "reply");
        json_set_unsigned(reply, "to", held->to);
        if (!error)
                json_set(reply, "error", NULL);
        device_send(d, session, reply);
}

void device_serve(Device *d, const Received *received) {
        Error error = received->refusal ? *received->refusal : (Error) {};

        int r = received->refusal ? -EPERM :
                                    serve(&(Asking) { d, received->session, received->message,
                                                      manager_engine(d->manager) },
                                          &error);
        if (r > 0)
                return;
        if (r < 0)
                log_record(RECORD(REFUSED, .asked_by = d->pin.id, .reason = error_name(error.code)),
                           "Refused a request of the device %s: %s.", d->pin.id, error_name(error.code));

        HeldReply *held = new0(HeldReply, 1);

        *held = (HeldReply) { d->manager, .to = json_get_unsigned(received->message, "n") };
        STRING_COPY(held->device_id, d->pin.id);
        STRING_COPY(held->session_id, received->session->id);
        if (r < 0)
                held->error = error;
        gate_hold(d->manager->gate, release_reply, held);
}
