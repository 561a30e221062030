#pragma once

#include <openssl/evp.h>

#include "base/bytes.h"

#define KEY_SIZE 32
#define KEY_HEX_SIZE (2 * KEY_SIZE + 1)
#define SIGNATURE_SIZE 64

/* A secret, a SHA-256 hash, or one half of an Ed25519 key pair. */
typedef struct Key {
        uint8_t bytes[KEY_SIZE];
} Key;

#define KEY_BYTES(key) BYTES_OF((key).bytes)

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)

/* For calls that fail only when memory runs out. */
void must_succeed(long openssl_result);

Key key_random(void);
/* In constant time. */
bool key_equal(const Key *a, const Key *b);
Key sha256(Bytes data);
/* For data that comes in pieces, by EVP_DigestUpdate(). It starts where @original is, unless that is NULL.
 */
EVP_MD_CTX *sha256_begin(const EVP_MD_CTX *original);
Key sha256_so_far(const EVP_MD_CTX *hash);
Key hmac_sha256(const Key *key, Bytes data);
Key hkdf_sha256(const Key *secret, const char *purpose);

EVP_PKEY *ed25519_from_private(const Key *private_key);
EVP_PKEY *ed25519_from_public(const Key *public_key);
/* Fails for a key of another type. */
int ed25519_get_public(const EVP_PKEY *pair, Key *ret);
void ed25519_sign(const Key *private_key, Bytes data, uint8_t ret[static SIGNATURE_SIZE]);
bool ed25519_verify(const Key *public_key, Bytes data, Bytes signature);
Key ed25519_public_of(const Key *private_key);
