/* What a device asks for, once its envelope has proved to be genuine and new. */

#include "base/log.h"
#include "hub/devices-private.h"

typedef struct Asking {
        Device *device;
        Session *session;
        Json *request;
} Asking;

static int serve_watch(const Asking *a, Error *error) {
        device_watch(a->device, a->session);
        return 1;
}

static const struct {
        const char *type;
        RemoteMode mode;
        /* Returns 1 if no reply is needed. */
        int (*serve)(const Asking *a, Error *error);
} services[] = {
        { "watch", REMOTE_VIEW, serve_watch },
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
        Error error = received->refusal ? *received->refusal : (Error){};

        int r = received->refusal ? -EPERM :
                                    serve(&(Asking){ d, received->session, received->message }, &error);
        if (r > 0)
                return;
        if (r < 0)
                log_record(RECORD(REFUSED, .asked_by = d->pin.id, .reason = error_name(error.code)),
                           "Refused a request of the device %s: %s.", d->pin.id, error_name(error.code));

        HeldReply *held = new0(HeldReply, 1);

        *held = (HeldReply){ d->manager, .to = json_get_unsigned(received->message, "n") };
        STRING_COPY(held->device_id, d->pin.id);
        STRING_COPY(held->session_id, received->session->id);
        if (r < 0)
                held->error = error;
        gate_hold(d->manager->gate, release_reply, held);
}
