#include "device-rig.h"
#include "base/text.h"
#include "net/base64url.h"

void device_rig_init(DeviceRig *rig) {
        *rig = (DeviceRig) { p256_generate(), p256_generate(), .now = 1000 * USEC_PER_DAY };
        rig->pin = (Pin) { "0123abcd", "phone", "https://relay", p256_public(rig->device) };
}

void device_rig_done(DeviceRig *rig) {
        EVP_PKEY_free(rig->identity);
        EVP_PKEY_free(rig->device);
        EVP_PKEY_free(rig->epoch.key);
}

static void seal(const DeviceRig *rig, Point to, uint8_t kind, Bytes more, Bytes text, Buffer *out) {
        uint8_t header[1 + POINT_SIZE] = { kind };

        memcpy(header + 1, more.data, more.size);
        buffer_append(out, BYTES(header, 1 + more.size));
        hpke_seal(rig->device, &to, "nfltr device v1", BYTES(header, 1 + more.size), text, out);
}

void device_rig_seal_pair(const DeviceRig *rig, Bytes text, Buffer *out) {
        seal(rig, p256_public(rig->identity), 1, BYTES_OF(rig->pin.key.bytes), text, out);
}

static Arrival deliver(DeviceRig *rig, const Buffer *envelope, Received *ret) {
        return device_receive(&rig->pin, &rig->sessions, rig->identity, &rig->epoch, buffer_bytes(envelope),
                              rig->now, ret);
}

Arrival device_rig_hello(DeviceRig *rig, Bytes text) {
        _cleanup_(received_done) Received received = {};
        _cleanup_buffer_ Buffer envelope = {};

        seal(rig, p256_public(rig->identity), 2, bytes_from_string(""), text, &envelope);

        Arrival arrival = deliver(rig, &envelope, &received);
        if (arrival == ARRIVAL_HELLO) {
                STRING_COPY(rig->session_id, received.session->id);
                rig->epoch_key = p256_public(rig->epoch.key);
        }
        return arrival;
}

Arrival device_rig_connect(DeviceRig *rig) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *pair = p256_generate();
        _cleanup_json_ Json *hello = device_message("hello");
        Point key = p256_public(pair);

        json_set_base64url(hello, "key", BYTES_OF(key.bytes));
        return device_rig_hello(rig, bytes_from_string(json_format(hello)));
}

Arrival device_rig_request(DeviceRig *rig, Bytes text, Received *ret) {
        _cleanup_buffer_ Buffer envelope = {};
        uint8_t id[RANDOM_ID_SIZE / 2] = {};

        (void) hex_decode(rig->session_id, id, sizeof(id));
        seal(rig, rig->epoch_key, 3, BYTES_OF(id), text, &envelope);
        return deliver(rig, &envelope, ret);
}
