#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/x509.h>

#include "net/hpke.h"

#define MODE_AUTH 2
#define NONCE_SIZE 12
#define TAG_SIZE 16

#define LITERAL(text) BYTES(text, sizeof(text) - 1)
#define KEM_SUITE LITERAL("KEM\x00\x10")
#define HPKE_SUITE LITERAL("HPKE\x00\x10\x00\x01\x00\x02")

DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)
DEFINE_CLEANUP(EVP_PKEY_CTX *, EVP_PKEY_CTX_free)

/* The inputs of the KEM, laid out as it hashes them. */
typedef struct Agreement {
        Key dh[2];
        struct {
                Point enc, recipient, sender;
        } context;
} Agreement;

EVP_PKEY *p256_generate(void) {
        return must(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"));
}

EVP_PKEY *p256_from_der(Bytes key) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *pair =
                d2i_PrivateKey(EVP_PKEY_EC, NULL, &key.data, (long) key.size);
        Point point;
        size_t size;

        bool is_valid = pair &&
                        EVP_PKEY_get_octet_string_param(pair, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
                                                        point.bytes, POINT_SIZE, &size) > 0 &&
                        size == POINT_SIZE && point_is_valid(&point);

        ERR_clear_error();
        return is_valid ? TAKE_PTR(pair) : NULL;
}

void p256_to_der(const EVP_PKEY *pair, Buffer *out) {
        uint8_t *der = NULL;
        int size = i2d_PrivateKey(pair, &der);

        must_succeed(size);
        buffer_append(out, BYTES(der, (size_t) size));
        OPENSSL_clear_free(der, (size_t) size);
}

Point p256_public(const EVP_PKEY *pair) {
        Point point;

        must_succeed(EVP_PKEY_get_octet_string_param(pair, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, point.bytes,
                                                     POINT_SIZE, NULL));
        return point;
}

static EVP_PKEY *point_import(const Point *point) {
        _cleanup_(EVP_PKEY_CTX_freep) EVP_PKEY_CTX *context =
                must(EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL));
        OSSL_PARAM parameters[] = {
                OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, (char *) "P-256", 0),
                OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *) point, POINT_SIZE),
                OSSL_PARAM_END,
        };
        EVP_PKEY *key = NULL;

        must_succeed(EVP_PKEY_fromdata_init(context));
        if (point->bytes[0] != POINT_CONVERSION_UNCOMPRESSED ||
            EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters) <= 0)
                ERR_clear_error();
        return key;
}

bool point_is_valid(const Point *point) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = point_import(point);

        return key;
}

static bool agree(EVP_PKEY *ours, const Point *theirs, Key *ret) {
        _cleanup_(EVP_PKEY_CTX_freep) EVP_PKEY_CTX *context = must(EVP_PKEY_CTX_new(ours, NULL));
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *peer = point_import(theirs);

        return peer && EVP_PKEY_derive_init(context) > 0 && EVP_PKEY_derive_set_peer(context, peer) > 0 &&
               EVP_PKEY_derive(context, ret->bytes, &(size_t) { KEY_SIZE }) > 0;
}

static Key labeled_hmac(const Key *key, Bytes before, Bytes suite, const char *label, Bytes data,
                        Bytes after) {
        const Bytes parts[] = { before, LITERAL("HPKE-v1"), suite, bytes_from_string(label), data, after };
        _cleanup_buffer_ Buffer input = {};

        for (size_t i = 0; i < ELEMENTSOF(parts); i++)
                buffer_append(&input, parts[i]);

        Key mac = hmac_sha256(key, buffer_bytes(&input));

        explicit_bzero(input.memory, input.size);
        return mac;
}

/* To HMAC, an empty salt and one of zeros are the same. */
static Key extract(Bytes suite, const Key *salt, const char *label, Bytes material) {
        return labeled_hmac(salt ?: &(Key) {}, LITERAL(""), suite, label, material, LITERAL(""));
}

/* Nothing is longer than HKDF's first block. The result is in the first @size bytes. */
static Key expand(Bytes suite, const Key *secret, const char *label, Bytes info, uint8_t size) {
        const uint8_t length[] = { 0, size };

        return labeled_hmac(secret, BYTES_OF(length), suite, label, info, LITERAL("\x01"));
}

static EVP_CIPHER_CTX *start_cipher(const Agreement *a, const char *info, Bytes aad, bool is_sealing) {
        EVP_CIPHER_CTX *cipher = must(EVP_CIPHER_CTX_new());
        const struct {
                uint8_t mode;
                Key psk_id_hash, info_hash;
        } context = { MODE_AUTH, extract(HPKE_SUITE, NULL, "psk_id_hash", LITERAL("")),
                      extract(HPKE_SUITE, NULL, "info_hash", bytes_from_string(info)) };

        Key pseudorandom = extract(KEM_SUITE, NULL, "eae_prk", BYTES_OF(a->dh));
        Key shared = expand(KEM_SUITE, &pseudorandom, "shared_secret",
                            BYTES(&a->context, sizeof(a->context)), KEY_SIZE);
        Key secret = extract(HPKE_SUITE, &shared, "secret", LITERAL(""));
        Key key = expand(HPKE_SUITE, &secret, "key", BYTES(&context, sizeof(context)), KEY_SIZE);
        Key nonce = expand(HPKE_SUITE, &secret, "base_nonce", BYTES(&context, sizeof(context)), NONCE_SIZE);

        must_succeed(EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key.bytes, nonce.bytes, is_sealing));
        must_succeed(EVP_CipherUpdate(cipher, NULL, &(int) { 0 }, aad.data, (int) aad.size));
        return cipher;
}

void hpke_seal(EVP_PKEY *sender, const Point *recipient, const char *info, Bytes aad, Bytes plaintext,
               Buffer *out) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *ephemeral = p256_generate();
        Agreement a = { .context = { p256_public(ephemeral), *recipient, p256_public(sender) } };

        must_succeed(agree(ephemeral, recipient, &a.dh[0]) && agree(sender, recipient, &a.dh[1]));

        _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = start_cipher(&a, info, aad, true);

        buffer_append(out, BYTES_OF(a.context.enc.bytes));

        uint8_t *ciphertext = buffer_reserve(out, plaintext.size + TAG_SIZE),
                *tag = ciphertext + plaintext.size;

        must_succeed(
                EVP_CipherUpdate(cipher, ciphertext, &(int) { 0 }, plaintext.data, (int) plaintext.size));
        must_succeed(EVP_CipherFinal_ex(cipher, tag, &(int) { 0 }));
        must_succeed(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag));
        out->size += plaintext.size + TAG_SIZE;
}

int hpke_open(EVP_PKEY *recipient, const Point *sender, const char *info, Bytes aad, Bytes sealed,
              Buffer *out) {
        Agreement a = { .context = { .recipient = p256_public(recipient), .sender = *sender } };

        if (sealed.size < POINT_SIZE + TAG_SIZE)
                return -EBADMSG;

        memcpy(&a.context.enc, sealed.data, POINT_SIZE);
        if (!agree(recipient, &a.context.enc, &a.dh[0]) || !agree(recipient, sender, &a.dh[1]))
                return -EBADMSG;

        _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = start_cipher(&a, info, aad, false);
        size_t size = sealed.size - POINT_SIZE - TAG_SIZE;
        const uint8_t *ciphertext = sealed.data + POINT_SIZE;
        uint8_t *plaintext = buffer_reserve(out, size + 1);

        must_succeed(EVP_CipherUpdate(cipher, plaintext, &(int) { 0 }, ciphertext, (int) size));
        must_succeed(
                EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, (void *) (ciphertext + size)));
        if (EVP_CipherFinal_ex(cipher, plaintext + size, &(int) { 0 }) <= 0)
                return -EBADMSG;

        out->size += size;
        return 0;
}
