#pragma once

#include "base/json.h"
#include "net/crypto.h"

#define ORIGIN_SIZE 288

/* The public half of a WebAuthn credential, as a SubjectPublicKeyInfo. Its size is 0 if there is none. */
typedef struct Passkey {
        uint8_t der[512];
        size_t size;
} Passkey;

/* Takes P-256, Ed25519, and RSA of 2048 bits. */
int passkey_from_der(Bytes der, Passkey *ret);

/* Writes https://HOST[:PORT] as a browser does. @typed may lack the scheme. */
int origin_normalize(const char *typed, char ret[static ORIGIN_SIZE]);

/* Fails unless the passkey has verified its user, and signed @challenge for a page of @origin. */
int passkey_verify(const Passkey *passkey, const char *origin, const Key *challenge, Json *assertion,
                   Error *error);
