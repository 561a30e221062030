/* Pairing, listing and revoking devices. */

#include <stdio.h>

#include "base/parse.h"
#include "base/text.h"
#include "hub/bus.h"
#include "hub/devices-private.h"
#include "hub/owner-private.h"
#include "hub/views.h"
#include "net/base64url.h"

#define BEGIN_TIMEOUT (20 * USEC_PER_SEC)
/* A phone stops the page while its owner types y in another app. */
#define LAST_WORD_TIME LINK_LIFETIME

static const Error no_pairing = {
        ERROR_TOKEN_REFUSED, "The link has expired, or another has replaced it. Run `nfltrctl pair` again."
};
static const Error declined = { ERROR_PERMISSION_DENIED, "The pairing was declined at the terminal." };

static void fail_call(Pairing *p, const Error *error) {
        if (p->call)
                (void) bus_reply_error(p->call, error);
        p->call = sd_bus_message_unref(p->call);
}

void pairing_drop(Manager *m) {
        Pairing *p = &m->devices->pairing;

        fail_call(p, &no_pairing);
        postbox_free(p->postbox);
        sd_event_source_disable_unref(p->timer);
        *p = (Pairing) {};
}

/* Takes over @message. */
static void tell(Manager *m, const Point *device, Json *message) {
        _cleanup_buffer_ Buffer envelope = {};

        device_seal(m->devices->identity, device, message, &envelope);
        postbox_send(m->devices->pairing.postbox, &envelope);
        json_object_put(message);
}

static void refuse(Manager *m, const Point *device, const Error *error) {
        Json *message = json_new_error(error);

        json_set_string(message, "type", "refused");
        tell(m, device, message);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata);

/* With no @error, the device is paired. */
static void conclude(Manager *m, const Error *error) {
        Pairing *p = &m->devices->pairing;

        if (error) {
                fail_call(p, error);
                if (p->link.is_used)
                        refuse(m, &p->candidate.key, error);
        }
        p->client = NULL;
        p->link.end = 0;
        timer_arm(m->daemon->event, &p->timer, p->link.is_used ? LAST_WORD_TIME : 0, on_timer, m);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        static const Error silent = { ERROR_TRANSPORT_UNAVAILABLE, "The relay does not answer." };
        Manager *m = userdata;

        if (m->devices->pairing.client)
                conclude(m, m->devices->pairing.is_begun ? &no_pairing : &silent);
        else {
                pairing_drop(m);
                devices_tidy_relay(m);
        }
        return 0;
}

void pairing_client_gone(Manager *m, const Client *client) {
        if (m->devices && m->devices->pairing.client == client)
                conclude(m, &declined);
}

static void show_candidate(Pairing *p) {
        if (p->call && p->link.is_used) {
                (void) sd_bus_reply_method_return(p->call, "ssb", p->candidate.name, p->code,
                                                  p->candidate.passkey.size > 0);
                p->call = sd_bus_message_unref(p->call);
        }
}

/* The hub picks the code, and only the device that has used the link can read it. So nobody can search for
 * a key whose code is the one on the owner's phone. */
static void on_envelope(Bytes envelope, void *userdata) {
        Manager *m = userdata;
        Pairing *p = &m->devices->pairing;
        Pin pin = p->candidate;
        uint64_t random;
        Error error;

        int r = pairing_link_redeem(&p->link, m->devices->identity, envelope, steady_now(), &pin, &error);
        if (r == -EBADMSG ||
            (r < 0 && p->link.is_used && memcmp(&pin.key, &p->candidate.key, POINT_SIZE) == 0))
                return;
        if (r < 0)
                return refuse(m, &pin.key, &error);

        Json *message = device_message("code");

        p->candidate = pin;
        random_bytes(&random, sizeof(random));
        snprintf(p->code, sizeof(p->code), "%03u %03u", (unsigned) (random % 1000),
                 (unsigned) (random / 1000 % 1000));
        json_set_string(message, "code", p->code);
        tell(m, &pin.key, message);
        show_candidate(p);
}

static void on_made(const Error *error, void *userdata) {
        Manager *m = userdata;
        Pairing *p = &m->devices->pairing;

        if (p->is_begun || !p->client)
                return;
        if (error)
                return conclude(m, error->code != ERROR_INVALID_ARGUMENT ?
                                           error :
                                           &(Error) { ERROR_UNIMPLEMENTED,
                                                      "The relay is too old for devices. Update it." });

        _cleanup_free_ char *link = pairing_link_format(&p->link, p->candidate.origin, m->devices->identity);

        (void) sd_bus_reply_method_return(p->call, "s", link);
        p->call = sd_bus_message_unref(p->call);
        p->is_begun = true;
        p->link.end = steady_now() + LINK_LIFETIME;
        timer_arm(m->daemon->event, &p->timer, LINK_LIFETIME, on_timer, m);
}

static int require_pins(const Manager *m, Error *error) {
        const Error *damage = &m->devices->damage;

        return damage->code == ERROR_NONE ? 0 : error_copy(error, damage);
}

static int check_pairing(const Manager *m, const char *typed, char origin[static ORIGIN_SIZE],
                         Error *error) {
        if (member_require_joined(&m->member, error) < 0 || require_pins(m, error) < 0 ||
            require_relay(m, error) < 0)
                return -EINVAL;
        if (m->remote_mode == REMOTE_OFF)
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "hub.conf has RemoteMode=off. Change that, and reload the hub.");
        if (m->devices->n == DEVICES_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A hub has at most %d devices. Run `nfltrctl devices --revoke ID` first.",
                                 DEVICES_MAX);

        const RelayAddress *relay = &member_identity(&m->member)->relay;
        _cleanup_free_ char *address = format_address(relay->host, relay->port);

        if (origin_normalize(isempty(typed) ? address : typed, origin) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "An origin is https://HOST or https://HOST:PORT.");
        return 0;
}

static int method_begin_pairing(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        static const PostboxHandler handler = { LAST_WORD_TIME, on_envelope, on_made };
        Pairing fresh = { { key_random() } };
        Manager *m = userdata;
        Pairing *p = &m->devices->pairing;
        const char *origin;
        Client *client;
        Error error;

        int r = sd_bus_message_read(call, "s", &origin);
        if (r < 0)
                return r;
        if (check_pairing(m, origin, fresh.candidate.origin, &error) < 0 ||
            caller_of(m, call, &client, &error) < 0)
                return bus_reply_error(call, &error);

        if (!m->devices->identity)
                m->devices->identity = p256_generate();

        pairing_drop(m);
        devices_tidy_relay(m);
        *p = fresh;
        p->client = client;
        p->call = sd_bus_message_ref(call);
        p->postbox = postbox_new(m, &p->link.secret, &handler, m);
        timer_arm(m->daemon->event, &p->timer, BEGIN_TIMEOUT, on_timer, m);
        return 1;
}

static Pairing *pairing_of(Manager *m, sd_bus_message *call) {
        Pairing *p = &m->devices->pairing;
        Client *client;

        return caller_of(m, call, &client, &(Error) {}) >= 0 && p->client == client && !p->call ? p : NULL;
}

static int method_await_pairing(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Pairing *p = pairing_of(userdata, call);

        if (!p)
                return bus_reply_error(call, &no_pairing);

        p->call = sd_bus_message_ref(call);
        show_candidate(p);
        return 1;
}

static int method_confirm_pairing(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        Pairing *p = pairing_of(m, call);
        char id[RANDOM_ID_SIZE];
        Error error;

        if (!p || !p->link.is_used || steady_now() >= p->link.end)
                return bus_reply_error(call, &no_pairing);

        Pin *pin = &p->candidate;

        do {
                random_id_make(id);
                STRING_COPY(pin->id, id);
        } while (devices_find(m, pin->id));
        pin->secret = key_random();
        pin->paired = clock_now(CLOCK_REALTIME);
        if (devices_add(m, pin, bus_caller_uid(call), &error) < 0) {
                conclude(m, &error);
                return bus_reply_error(call, &error);
        }

        Json *message = device_message("paired");

        json_set_string(message, "device", pin->id);
        json_set_base64url(message, "secret", KEY_BYTES(pin->secret));
        json_set_string(message, "hub", member_identity(&m->member)->self.name);
        tell(m, &pin->key, message);
        conclude(m, NULL);
        return sd_bus_reply_method_return(call, "s", pin->id);
}

static int method_list_devices(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *result = json_new_object();
        Json *list = json_set(result, "devices", json_new_array());
        const Manager *m = userdata;
        const Device *d;
        Error error;

        if (require_pins(m, &error) < 0)
                return bus_reply_error(call, &error);

        TAILQ_FOREACH(d, &m->devices->all, link) {
                Json *view = json_append(list, json_new_object());

                json_set_string(view, "id", d->pin.id);
                json_set_string(view, "name", d->pin.name);
                json_set_string(view, "origin", d->pin.origin);
                json_set_bool(view, "passkey", d->pin.passkey.size > 0);
                set_time(view, "paired", d->pin.paired);
                json_set(view, "last_seen", NULL);
                if (d->last_seen > 0)
                        set_time(view, "last_seen", d->last_seen);
        }
        json_set_string(result, "mode", remote_mode_name(m->remote_mode));
        return bus_reply_json(call, result);
}

static int method_revoke_device(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *typed;
        Error error;

        int r = sd_bus_message_read(call, "s", &typed);
        if (r < 0)
                return r;
        if (require_pins(userdata, &error) < 0)
                return bus_reply_error(call, &error);

        _cleanup_free_ char *id = text_trimmed(typed);
        Device *d = devices_find(userdata, id);

        if (!d)
                return bus_refuse(call, ERROR_NOT_FOUND,
                                  "No device has the id %.40s. `nfltrctl devices` lists them.", id);
        if (devices_revoke(userdata, d, bus_caller_uid(call), &error) < 0)
                return bus_reply_error(call, &error);
        return sd_bus_reply_method_return(call, "");
}

static int method_rotate_identity(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        uint32_t n = (uint32_t) m->devices->n;
        Error error;

        if (member_require_joined(&m->member, &error) < 0 ||
            devices_rotate_identity(m, bus_caller_uid(call), &error) < 0)
                return bus_reply_error(call, &error);
        return sd_bus_reply_method_return(call, "u", n);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_METHOD("BeginPairing", SD_BUS_ARGS("s", origin), SD_BUS_RESULT("s", link), method_begin_pairing),
        BUS_METHOD("AwaitPairing", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", name, "s", code, "b", has_passkey),
                   method_await_pairing),
        BUS_METHOD("ConfirmPairing", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", id), method_confirm_pairing),
        BUS_METHOD("ListDevices", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", result), method_list_devices),
        BUS_METHOD("RevokeDevice", SD_BUS_ARGS("s", id), SD_BUS_NO_RESULT, method_revoke_device),
        BUS_METHOD("RotateDeviceIdentity", SD_BUS_NO_ARGS, SD_BUS_RESULT("u", unpaired),
                   method_rotate_identity),
        SD_BUS_VTABLE_END,
};

int devices_add_methods(sd_bus *bus, Manager *m) {
        return sd_bus_add_object_vtable(bus, NULL, HUB_PATH, HUB_MANAGER_INTERFACE, vtable, m);
}
