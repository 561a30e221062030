#include "base/fs.h"
#include "base/log.h"
#include "hub/devices-private.h"
#include "hub/feeds.h"
#include "net/base64url.h"

#define PIN_FILE "devices"

Device *devices_find(const Manager *m, const char *id) {
        Device *d;

        TAILQ_FOREACH(d, &m->devices->all, link)
                if (strcasecmp(d->pin.id, id) == 0)
                        return d;
        return NULL;
}

void device_send(Device *d, Session *session, Json *message) {
        _cleanup_buffer_ Buffer envelope = {};

        session_seal(session, d->manager->devices->identity, message, steady_now(), &envelope);
        postbox_send(d->postbox, &envelope);
}

static int on_epoch_over(sd_event_source *source, usec_t now, void *userdata) {
        epoch_expire(userdata, USEC_INFINITY);
        return 0;
}

static void welcome(Device *d, Session *session) {
        _cleanup_json_ Json *message = device_message("welcome");
        Manager *m = d->manager;
        Epoch *epoch = &m->devices->epoch;
        Point key = p256_public(epoch->key);

        json_set_base64url(message, "epoch_key", BYTES_OF(key.bytes));
        json_set_string(message, "hub", member_identity(&m->member)->self.name);
        json_set_string(message, "mode", remote_mode_name(m->remote_mode));
        device_send(d, session, message);
        timer_arm(m->daemon->event, &m->devices->epoch_timer, usec_until(epoch->end, steady_now()),
                  on_epoch_over, epoch);
}

static void on_envelope(Bytes envelope, void *userdata) {
        _cleanup_(received_done) Received received = {};
        _cleanup_buffer_ Buffer hint = {};
        Device *d = userdata;
        Devices *all = d->manager->devices;

        switch (device_receive(&d->pin, &d->sessions, all->identity, &all->epoch, envelope, steady_now(),
                               &received)) {
        case ARRIVAL_FORGED:
                log_record(RECORD(DENIED, .asked_by = d->pin.id, .reason = error_name(ERROR_PEER_UNTRUSTED)),
                           "Dropped an envelope that the device %s has not sealed.", d->pin.id);
                break;
        case ARRIVAL_IGNORED:
                break;
        case ARRIVAL_STRAY:
                device_say_gone(envelope, &hint);
                postbox_send(d->postbox, &hint);
                break;
        case ARRIVAL_HELLO:
                welcome(d, received.session);
                break;
        case ARRIVAL_REQUEST:
                d->last_seen = clock_now(CLOCK_REALTIME);
                device_serve(d, &received);
                break;
        }
}

static void device_new(Manager *m, const Pin *pin) {
        static const PostboxHandler handler = { USEC_PER_MINUTE, on_envelope };
        Device *d = new0(Device, 1);

        *d = (Device) { m, *pin, .postbox = postbox_new(m, &pin->secret, &handler, d) };
        TAILQ_INSERT_TAIL(&m->devices->all, d, link);
        m->devices->n++;
}

static void device_free(Device *d) {
        TAILQ_REMOVE(&d->manager->devices->all, d, link);
        d->manager->devices->n--;
        postbox_free(d->postbox);
        free(d);
}

static void on_hook_revoked(const void *response, const Error *error, void *userdata) {
        if (error)
                log_debug("A device's mailbox stays at the relay for now: %s", error->message);
}

static bool is_left_over(const Devices *all, const Mailbox__Hook *hook) {
        const Device *d;

        TAILQ_FOREACH(d, &all->all, link)
                if (postbox_has_hook(d->postbox, hook->id))
                        return false;
        return !postbox_has_hook(all->pairing.postbox, hook->id) &&
               (hook->kind == MAILBOX__HOOK_KIND__HOOK_KIND_FROM_DEVICE ||
                hook->kind == MAILBOX__HOOK_KIND__HOOK_KIND_TO_DEVICE);
}

static void on_listed(const void *response, const Error *error, void *userdata) {
        const Mailbox__ListHooksResponse *list = response;
        size_t n_revoked = 0;
        Manager *m = userdata;

        m->devices->listing = NULL;
        for (size_t i = 0; !error && i < list->n_hooks && n_revoked < HOOKS_MAX; i++)
                if (is_left_over(m->devices, list->hooks[i]) && uplink_connection(m->member.uplink)) {
                        (void) feeds_revoke(m, list->hooks[i]->id, on_hook_revoked, NULL);
                        n_revoked++;
                }
}

void devices_tidy_relay(Manager *m) {
        m->devices->listing = request_cancel(m->devices->listing);
        if (uplink_connection(m->member.uplink))
                m->devices->listing = feeds_list(m, on_listed, m);
}

static int save(Manager *m, const Pins *pins, Error *error) {
        _cleanup_free_ char *path = member_state_file(&m->member, PIN_FILE), *text = pins_format(pins);

        int r = write_file(path, bytes_from_string(text), 0600);
        if (r < 0)
                return error_set_full(error, r == -ENOSPC ? ERROR_STORAGE_FULL : ERROR_INTERNAL, r,
                                      "Cannot write %s, so nothing has changed: %m", path);
        return 0;
}

/* It borrows the identity. */
static Pins pins_without(const Devices *all, const Device *left_out) {
        Pins pins = { all->home, all->identity };
        const Device *d;

        TAILQ_FOREACH(d, &all->all, link)
                if (d != left_out)
                        pins.pins[pins.n++] = d->pin;
        return pins;
}

int devices_add(Manager *m, const Pin *pin, const char *uid, Error *error) {
        Pins pins = pins_without(m->devices, NULL);

        assert(pins.n < DEVICES_MAX);
        pins.pins[pins.n++] = *pin;
        if (save(m, &pins, error) < 0)
                return -EIO;

        device_new(m, pin);
        log_record(RECORD(PAIRED, .machine = pin->id, .uid = uid),
                   "Uid %s paired the device %s, %s a passkey.", uid, pin->id,
                   pin->passkey.size > 0 ? "with" : "without");
        return 0;
}

static void unpair(Device *d, const char *uid, const char *why) {
        log_record(RECORD(UNPAIRED, .machine = d->pin.id, .uid = uid),
                   "The device %s is no longer paired: %s.", d->pin.id, why);
        device_free(d);
}

int devices_revoke(Manager *m, Device *d, const char *uid, Error *error) {
        Pins pins = pins_without(m->devices, d);

        if (save(m, &pins, error) < 0)
                return -EIO;

        unpair(d, uid, "it has been revoked");
        devices_tidy_relay(m);
        return 0;
}

static void forget_all(Manager *m, const char *uid, const char *why) {
        pairing_drop(m);
        TAILQ_FOREACH_SAFE(d, &m->devices->all, link)
                unpair(d, uid, why);
        EVP_PKEY_free(TAKE_PTR(m->devices->identity));
        epoch_expire(&m->devices->epoch, USEC_INFINITY);
}

int devices_rotate_identity(Manager *m, const char *uid, Error *error) {
        _cleanup_(pins_done) Pins fresh = { m->devices->home, p256_generate() };

        if (save(m, &fresh, error) < 0)
                return -EIO;

        forget_all(m, uid, "the hub has a new key for devices");
        m->devices->identity = TAKE_PTR(fresh.identity);
        m->devices->damage.code = ERROR_NONE;
        devices_tidy_relay(m);
        return 0;
}

/* A browser keeps its keys for one origin. And what was paired with one fleet must not get to see another.
 */
static Key find_home(const Manager *m) {
        const Identity *identity = member_identity(&m->member);

        if (!identity)
                return (Key) {};

        _cleanup_free_ char *relay = xasprintf("%s %u", identity->relay.host, identity->relay.port);
        return hmac_sha256(&identity->self.key, bytes_from_string(relay));
}

static void delete_pin_file(const Manager *m) {
        _cleanup_free_ char *path = member_state_file(&m->member, PIN_FILE);

        (void) unlink(path);
}

void devices_relay_changed(Manager *m) {
        Key home = find_home(m);
        Device *d;

        if (!m->devices)
                return;

        if (!key_equal(&m->devices->home, &home)) {
                forget_all(m, NULL, "the hub has changed its relay or fleet");
                delete_pin_file(m);
                m->devices->home = home;
                m->devices->damage.code = ERROR_NONE;
        }
        if (!uplink_connection(m->member.uplink))
                return;

        TAILQ_FOREACH(d, &m->devices->all, link)
                postbox_relay_up(d->postbox);
        if (m->devices->pairing.postbox)
                postbox_relay_up(m->devices->pairing.postbox);
        devices_tidy_relay(m);
}

void devices_start(Manager *m) {
        _cleanup_free_ char *path = member_state_file(&m->member, PIN_FILE);
        Devices *all = m->devices = new0(Devices, 1);
        _cleanup_(pins_done) Pins pins = {};
        _cleanup_buffer_ Buffer text = {};

        TAILQ_INIT(&all->all);
        all->home = find_home(m);

        int r = read_file(path, PIN_FILE_SIZE_MAX, &text);
        if (r == -ENOENT)
                return;
        if (r < 0 || pins_parse(buffer_bytes(&text), &pins) < 0) {
                (void) error_set(&all->damage, ERROR_PEER_UNTRUSTED,
                                 "%s is damaged or unreadable, so all devices are refused. Run `nfltrctl "
                                 "pair --rotate-identity`, and pair each again.",
                                 path);
                return log_error("%s", all->damage.message);
        }
        if (!key_equal(&pins.home, &all->home))
                return delete_pin_file(m);

        all->identity = TAKE_PTR(pins.identity);
        for (size_t i = 0; i < pins.n; i++)
                device_new(m, &pins.pins[i]);
}

void devices_done(Manager *m) {
        Devices *all = m->devices;

        if (!all)
                return;

        pairing_drop(m);
        TAILQ_FOREACH_SAFE(d, &all->all, link)
                device_free(d);
        request_cancel(all->listing);
        sd_event_source_disable_unref(all->epoch_timer);
        sd_event_source_disable_unref(all->snapshot_timer);
        EVP_PKEY_free(all->identity);
        EVP_PKEY_free(all->epoch.key);
        m->devices = mfree(all);
}
