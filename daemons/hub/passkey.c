#include <ctype.h>
#include <fido.h>
#include <fido/eddsa.h>
#include <fido/es256.h>
#include <fido/rs256.h>
#include <openssl/err.h>
#include <openssl/x509.h>
#include <stdio.h>

#include "base/parse.h"
#include "base/text.h"
#include "hub/passkey.h"
#include "net/base64url.h"

#define SCHEME "https://"
#define HTTPS_PORT 443

typedef struct CoseKey {
        int algorithm;
        es256_pk_t *es256;
        eddsa_pk_t *eddsa;
        rs256_pk_t *rs256;
} CoseKey;

static void cose_key_done(CoseKey *key) {
        es256_pk_free(&key->es256);
        eddsa_pk_free(&key->eddsa);
        rs256_pk_free(&key->rs256);
}

static bool is_p256(const EVP_PKEY *key) {
        char group[32];

        return EVP_PKEY_get_group_name(key, group, sizeof(group), NULL) > 0 &&
               streq(group, SN_X9_62_prime256v1);
}

/* Returns what fido_assert_verify() takes, or NULL. */
static const void *cose_key_load(CoseKey *ret, Bytes der) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = d2i_PUBKEY(NULL, &der.data, (long) der.size);

        ERR_clear_error();
        if (key && is_p256(key)) {
                *ret = (CoseKey) { COSE_ES256, .es256 = must(es256_pk_new()) };
                return es256_pk_from_EVP_PKEY(ret->es256, key) == FIDO_OK ? ret->es256 : NULL;
        }
        if (key && EVP_PKEY_is_a(key, "ED25519")) {
                *ret = (CoseKey) { COSE_EDDSA, .eddsa = must(eddsa_pk_new()) };
                return eddsa_pk_from_EVP_PKEY(ret->eddsa, key) == FIDO_OK ? ret->eddsa : NULL;
        }
        if (key && EVP_PKEY_is_a(key, "RSA") && EVP_PKEY_get_bits(key) == 2048) {
                *ret = (CoseKey) { COSE_RS256, .rs256 = must(rs256_pk_new()) };
                return rs256_pk_from_EVP_PKEY(ret->rs256, key) == FIDO_OK ? ret->rs256 : NULL;
        }
        return NULL;
}

int passkey_from_der(Bytes der, Passkey *ret) {
        _cleanup_(cose_key_done) CoseKey key = {};

        if (der.size > sizeof(ret->der) || !cose_key_load(&key, der))
                return -EINVAL;

        memcpy(ret->der, der.data, ret->size = der.size);
        return 0;
}

static int split_origin(const char *origin, char **ret_host, uint16_t *ret_port) {
        const char *authority = startswith(origin, SCHEME) ?: origin;
        size_t length = strcspn(authority, "/");
        _cleanup_free_ char *address = xstrndup(authority, length);

        *ret_port = HTTPS_PORT;
        return strlen(authority) > length + 1 ? -EINVAL : parse_address(address, ret_host, ret_port);
}

int origin_normalize(const char *typed, char ret[static ORIGIN_SIZE]) {
        _cleanup_free_ char *text = text_trimmed(typed), *host = NULL;
        uint16_t port;

        for (char *c = text; *c; c++)
                *c = (char) tolower((unsigned char) *c);
        if (split_origin(text, &host, &port) < 0)
                return -EINVAL;

        _cleanup_free_ char *address = format_address(host, port);

        if (port == HTTPS_PORT)
                *strrchr(address, ':') = '\0';
        return snprintf(ret, ORIGIN_SIZE, SCHEME "%s", address) < ORIGIN_SIZE ? 0 : -EINVAL;
}

static bool client_data_fits(Bytes text, const char *origin, const Key *challenge) {
        _cleanup_free_ char *expected = base64url_encode(KEY_BYTES(*challenge));
        _cleanup_json_ Json *data = NULL;

        return json_parse(text, &data, &(Error) {}) >= 0 && json_string_is(data, "type", "webauthn.get") &&
               json_string_is(data, "challenge", expected) && json_string_is(data, "origin", origin) &&
               !json_get_bool(data, "crossOrigin");
}

int passkey_verify(const Passkey *passkey, const char *origin, const Key *challenge, Json *assertion,
                   Error *error) {
        _cleanup_buffer_ Buffer authenticator_data = {}, client_data = {}, signature = {};
        _cleanup_(fido_assert_free) fido_assert_t *a = must(fido_assert_new());
        _cleanup_(cose_key_done) CoseKey cose = {};
        const void *key = cose_key_load(&cose, BYTES(passkey->der, passkey->size));
        _cleanup_free_ char *rp_id = NULL;

        if (!key || split_origin(origin, &rp_id, &(uint16_t) { 0 }) < 0)
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "This device was paired without a passkey. Pair it again, with one.");
        if (json_get_base64url(assertion, "authenticator_data", &authenticator_data) < 0 ||
            json_get_base64url(assertion, "client_data_json", &client_data) < 0 ||
            json_get_base64url(assertion, "signature", &signature) < 0)
                return error_set(error, ERROR_PERMISSION_DENIED, "This needs the device's passkey.");
        if (!client_data_fits(buffer_bytes(&client_data), origin, challenge))
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "The passkey was used for another request, or on another site than %s.",
                                 origin);

        Key hash = sha256(buffer_bytes(&client_data));
        bool holds = fido_assert_set_count(a, 1) == FIDO_OK && fido_assert_set_rp(a, rp_id) == FIDO_OK &&
                     fido_assert_set_up(a, FIDO_OPT_TRUE) == FIDO_OK &&
                     fido_assert_set_uv(a, FIDO_OPT_TRUE) == FIDO_OK &&
                     fido_assert_set_clientdata_hash(a, hash.bytes, KEY_SIZE) == FIDO_OK &&
                     fido_assert_set_authdata_raw(a, 0, authenticator_data.memory,
                                                  authenticator_data.size) == FIDO_OK &&
                     fido_assert_set_sig(a, 0, signature.memory, signature.size) == FIDO_OK &&
                     fido_assert_verify(a, 0, cose.algorithm, key) == FIDO_OK;

        ERR_clear_error();
        return holds ? 0 :
                       error_set(error, ERROR_PERMISSION_DENIED,
                                 "That is not the paired passkey, or it did not verify you by fingerprint, "
                                 "face or PIN.");
}
