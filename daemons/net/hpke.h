#pragma once

#include "net/crypto.h"

/* Single-shot HPKE (RFC 9180) in mode_auth, with DHKEM(P-256, HKDF-SHA256), HKDF-SHA256 and AES-256-GCM.
 * Browsers have all of these, with keys that a page cannot export. OpenSSL has HPKE itself only from 3.2. */

#define POINT_SIZE 65

/* A public key, uncompressed. */
typedef struct Point {
        uint8_t bytes[POINT_SIZE];
} Point;

EVP_PKEY *p256_generate(void);
/* NULL unless @key is a P-256 key pair in DER. */
EVP_PKEY *p256_from_der(Bytes key);
void p256_to_der(const EVP_PKEY *pair, Buffer *out);
Point p256_public(const EVP_PKEY *pair);
/* Whether it is on the curve. */
bool point_is_valid(const Point *point);

/* Appends enc and the ciphertext. @recipient must be valid. */
void hpke_seal(EVP_PKEY *sender, const Point *recipient, const char *info, Bytes aad, Bytes plaintext,
               Buffer *out);
/* Appends the plaintext, or fails and appends nothing. */
int hpke_open(EVP_PKEY *recipient, const Point *sender, const char *info, Bytes aad, Bytes sealed,
              Buffer *out);
