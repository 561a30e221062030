/* What a device or the relay can send a hub, and the pin file. The first character says what the rest is.
 * No search gets past a seal or a checksum, so most get one here. */

#include <openssl/x509.h>

#include "base/text.h"
#include "device-rig.h"
#include "fuzz.h"
#include "net/base64url.h"

static DeviceRig rig;

static void try_envelope(Bytes envelope) {
        _cleanup_(received_done) Received received = {};
        Pin pin;

        assert(device_receive(&rig.pin, &rig.sessions, rig.identity, &rig.epoch, envelope, rig.now,
                              &received) < ARRIVAL_HELLO);
        assert(pairing_link_redeem(&(PairingLink) {}, rig.identity, envelope, 0, &pin, &(Error) {}) ==
               -EBADMSG);
}

static void try_pair(Bytes text) {
        _cleanup_buffer_ Buffer envelope = {};
        _cleanup_(pins_done) Pins read = {};
        Pins pins = { .identity = rig.identity, .pins = { rig.pin }, .n = 1 };

        device_rig_seal_pair(&rig, text, &envelope);
        if (pairing_link_redeem(&(PairingLink) { .end = 1 }, rig.identity, buffer_bytes(&envelope), 0,
                                pins.pins, &(Error) {}) < 0)
                return;

        /* No device can spoil the file for the others. */
        _cleanup_free_ char *file = pins_format(&pins);
        assert(pins_parse(bytes_from_string(file), &read) >= 0);
}

static void try_request(Bytes text) {
        _cleanup_(received_done) Received received = {};

        if (device_rig_request(&rig, text, &received) == ARRIVAL_REQUEST)
                assert(passkey_verify(&rig.pin.passkey, rig.pin.origin, &(Key) {},
                                      json_get(received.message, "assertion"), &(Error) {}) < 0);
}

static void try_pin_file(Bytes line) {
        _cleanup_(pins_done) Pins pins = {};
        _cleanup_buffer_ Buffer file = {};
        char checksum[KEY_HEX_SIZE];
        Key hash = sha256(line);

        hex_encode(KEY_BYTES(hash), checksum);
        buffer_append(&file, line);
        buffer_printf(&file, "\n%s\n", checksum);
        if (pins_parse(buffer_bytes(&file), &pins) >= 0)
                free(pins_format(&pins));
}

static void try_origin(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);
        char origin[ORIGIN_SIZE], again[ORIGIN_SIZE];

        if (origin_normalize(text, origin) >= 0)
                assert(origin_normalize(origin, again) >= 0 && streq(origin, again) &&
                       !strchr(origin, '\n'));
}

static void set_up(void) {
        uint8_t *der = rig.pin.passkey.der;

        if (rig.identity)
                return;

        device_rig_init(&rig);
        rig.pin.passkey.size = (size_t) i2d_PUBKEY(rig.device, &der);
}

void fuzz(Bytes input) {
        if (input.size == 0)
                return;

        Bytes rest = bytes_skip(input, 1);

        set_up();
        rig.sessions = (Sessions) {};
        assert(device_rig_connect(&rig) == ARRIVAL_HELLO);
        if (input.data[0] == 'h')
                (void) device_rig_hello(&rig, rest);
        else if (input.data[0] == 'p')
                try_pair(rest);
        else if (input.data[0] == 'r')
                try_request(rest);
        else if (input.data[0] == 'f')
                try_pin_file(rest);
        else if (input.data[0] == 'o')
                try_origin(rest);
        else
                try_envelope(input);
}

void fuzz_make_seeds(void) {
        static const char client_data[] = "{\"type\":\"webauthn.get\",\"origin\":\"https://relay\","
                                          "\"challenge\":\"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\"}";
        uint8_t authenticator_data[38] = { [32] = 0x85, [37] = 0xa0 };

        set_up();
        memcpy(authenticator_data, sha256(bytes_from_string("relay")).bytes, KEY_SIZE);

        _cleanup_free_ char *zero = base64url_encode(KEY_BYTES((Key) {})),
                            *point = base64url_encode(BYTES_OF(rig.pin.key.bytes)),
                            *passkey = base64url_encode(BYTES(rig.pin.passkey.der, rig.pin.passkey.size)),
                            *client = base64url_encode(bytes_from_string(client_data)),
                            *data = base64url_encode(BYTES_OF(authenticator_data)),
                            *file = pins_format(
                                    &(Pins) { .identity = rig.identity, .pins = { rig.pin }, .n = 1 });
        _cleanup_strv_ char **seeds = NULL;

        strv_take(&seeds, xasprintf("h{'type':'hello','key':'%s'}", point));
        strv_take(&seeds,
                  xasprintf("p{'type':'pair','secret':'%s','name':'n','passkey':{'public_key':'%s'}}", zero,
                            passkey));
        strv_take(&seeds, xasprintf("r{'n':1,'time':1,'assertion':{'authenticator_data':'%s','client_data_"
                                    "json':'%s','signature':'%s'}}",
                                    data, client, zero));
        strv_take(&seeds, xasprintf("f%.*s", (int) strcspn(file, "\n"), file));
        strv_add(&seeds, "ohttps://[::1]:443/");
        for (int header = 1; header <= 3; header++)
                strv_take(&seeds, xasprintf("%c%s%s", header, point, point));
        STRV_FOREACH(seed, seeds)
                fuzz_add_text(*seed);
}
