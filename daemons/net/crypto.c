#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>

#include "base/names.h"
#include "net/crypto.h"

DEFINE_CLEANUP(EVP_KDF *, EVP_KDF_free)
DEFINE_CLEANUP(EVP_KDF_CTX *, EVP_KDF_CTX_free)

void must_succeed(long openssl_result) {
        if (openssl_result <= 0) {
                ERR_print_errors_fp(stderr);
                abort();
        }
}

Key key_random(void) {
        Key key;

        random_bytes(&key, sizeof(key));
        return key;
}

bool key_equal(const Key *a, const Key *b) {
        return CRYPTO_memcmp(a, b, sizeof(Key)) == 0;
}

Key sha256(Bytes data) {
        Key hash;

        must_succeed(EVP_Digest(data.data, data.size, hash.bytes, NULL, EVP_sha256(), NULL));
        return hash;
}

EVP_MD_CTX *sha256_begin(const EVP_MD_CTX *original) {
        EVP_MD_CTX *hash = must(EVP_MD_CTX_new());

        must_succeed(original ? EVP_MD_CTX_copy_ex(hash, original) :
                                EVP_DigestInit_ex(hash, EVP_sha256(), NULL));
        return hash;
}

Key sha256_so_far(const EVP_MD_CTX *hash) {
        _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *copy = sha256_begin(hash);
        Key result;

        must_succeed(EVP_DigestFinal_ex(copy, result.bytes, NULL));
        return result;
}

Key hmac_sha256(const Key *key, Bytes data) {
        Key mac;

        must(HMAC(EVP_sha256(), key, sizeof(*key), data.data, data.size, mac.bytes, NULL));
        return mac;
}

Key hkdf_sha256(const Key *secret, const char *purpose) {
        _cleanup_(EVP_KDF_freep) EVP_KDF *kdf = must(EVP_KDF_fetch(NULL, "HKDF", NULL));
        _cleanup_(EVP_KDF_CTX_freep) EVP_KDF_CTX *context = must(EVP_KDF_CTX_new(kdf));
        const OSSL_PARAM parameters[] = {
                OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *) "SHA256", 0),
                OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *) secret, sizeof(*secret)),
                OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, (void *) purpose, strlen(purpose)),
                OSSL_PARAM_END,
        };
        Key derived;

        must_succeed(EVP_KDF_derive(context, derived.bytes, KEY_SIZE, parameters));
        return derived;
}

EVP_PKEY *ed25519_from_private(const Key *private_key) {
        return must(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, private_key->bytes, KEY_SIZE));
}

EVP_PKEY *ed25519_from_public(const Key *public_key) {
        return must(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, public_key->bytes, KEY_SIZE));
}

int ed25519_get_public(const EVP_PKEY *pair, Key *ret) {
        size_t size = KEY_SIZE;

        if (!pair || !EVP_PKEY_is_a(pair, "ED25519") ||
            EVP_PKEY_get_raw_public_key(pair, ret->bytes, &size) <= 0)
                return -EINVAL;
        return 0;
}

Key ed25519_public_of(const Key *private_key) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *pair = ed25519_from_private(private_key);
        Key public_key = {};

        must_succeed(ed25519_get_public(pair, &public_key) >= 0);
        return public_key;
}

void ed25519_sign(const Key *private_key, Bytes data, uint8_t ret[static SIGNATURE_SIZE]) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *pair = ed25519_from_private(private_key);
        _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());
        size_t size = SIGNATURE_SIZE;

        must_succeed(EVP_DigestSignInit(context, NULL, NULL, NULL, pair));
        must_succeed(EVP_DigestSign(context, ret, &size, data.data, data.size));
}

bool ed25519_verify(const Key *public_key, Bytes data, Bytes signature) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = ed25519_from_public(public_key);
        _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());

        return EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
               EVP_DigestVerify(context, signature.data, signature.size, data.data, data.size) == 1;
}
