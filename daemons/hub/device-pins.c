#include "hub/device-pins.h"
#include "base/text.h"
#include "net/base64url.h"

void pins_done(Pins *pins) {
        EVP_PKEY_free(TAKE_PTR(pins->identity));
}

static Json *pin_to_json(const Pin *pin) {
        Json *json = json_new_object();

        json_set_string(json, "id", pin->id);
        json_set_string(json, "name", pin->name);
        json_set_string(json, "origin", pin->origin);
        json_set_base64url(json, "key", BYTES_OF(pin->key.bytes));
        json_set_base64url(json, "secret", KEY_BYTES(pin->secret));
        json_set_unsigned(json, "paired", pin->paired);
        if (pin->passkey.size > 0)
                json_set_base64url(json_set(json, "passkey", json_new_object()), "public_key",
                                   BYTES(pin->passkey.der, pin->passkey.size));
        return json;
}

static char *with_checksum(Bytes line) {
        char hex[KEY_HEX_SIZE];
        Key hash = sha256(line);

        hex_encode(KEY_BYTES(hash), hex);
        return xasprintf("%.*s\n%s\n", (int) line.size, line.data, hex);
}

char *pins_format(const Pins *pins) {
        _cleanup_json_ Json *json = json_new_object();
        _cleanup_buffer_ Buffer identity = {};

        p256_to_der(pins->identity, &identity);
        json_set_base64url(json, "home", KEY_BYTES(pins->home));
        json_set_base64url(json, "identity", buffer_bytes(&identity));

        Json *list = json_set(json, "devices", json_new_array());
        for (size_t i = 0; i < pins->n; i++)
                json_append(list, pin_to_json(&pins->pins[i]));
        return with_checksum(bytes_from_string(json_format(json)));
}

int pin_describe(Pin *pin, Json *message) {
        _cleanup_free_ char *name = text_line(json_get_bytes(message, "name"), NAME_SIZE - 1);
        Json *passkey = json_get(message, "passkey");
        _cleanup_buffer_ Buffer der = {};

        STRING_COPY(pin->name, isempty(name) ? "unnamed" : name);
        pin->passkey.size = 0;
        if (!passkey)
                return 0;
        return json_get_base64url(passkey, "public_key", &der) < 0 ?
                       -EINVAL :
                       passkey_from_der(buffer_bytes(&der), &pin->passkey);
}

static bool pin_from_json(Json *json, Pin *ret) {
        const char *id = strempty(json_get_string(json, "id"));

        STRING_COPY(ret->id, id);
        ret->paired = json_get_unsigned(json, "paired");
        return hex_decode(id, (uint8_t[DEVICE_ID_SIZE / 2]){}, DEVICE_ID_SIZE / 2) >= 0 &&
               pin_describe(ret, json) >= 0 &&
               origin_normalize(strempty(json_get_string(json, "origin")), ret->origin) >= 0 &&
               json_copy_base64url(json, "key", &ret->key, POINT_SIZE) >= 0 && point_is_valid(&ret->key) &&
               json_copy_base64url(json, "secret", &ret->secret, KEY_SIZE) >= 0;
}

int pins_parse(Bytes text, Pins *ret) {
        Bytes line = bytes_head(text, text.size - MIN(text.size, (size_t) KEY_HEX_SIZE + 1));
        _cleanup_free_ char *expected = with_checksum(line);
        _cleanup_buffer_ Buffer identity = {};
        _cleanup_json_ Json *json = NULL;

        if (strlen(expected) != text.size || memcmp(expected, text.data, text.size) != 0 ||
            json_parse(line, &json, &(Error) {}) < 0)
                return -EBADMSG;

        Json *list = json_get(json, "devices");
        Pins pins = { .n = json_length(list) };

        if (pins.n > DEVICES_MAX || json_copy_base64url(json, "home", &pins.home, KEY_SIZE) < 0)
                return -EBADMSG;
        for (size_t i = 0; i < pins.n; i++)
                if (!pin_from_json(json_at(list, i), &pins.pins[i]))
                        return -EBADMSG;
        if (json_get_base64url(json, "identity", &identity) < 0 ||
            !(pins.identity = p256_from_der(buffer_bytes(&identity))))
                return -EBADMSG;

        *ret = pins;
        return 0;
}
