#pragma once

#include "base/error.h"
#include "base/index.h"
#include "net/tls.h"

/* A machine's keys, and whom it trusts. */
typedef struct Identity {
        Principal self;
        Key private_key, relay_key, ticket_hash;
        RelayAddress relay;
        uint64_t relay_serial;
        Key fleet_key;
        /* Only if self.role is ROLE_OWNER. */
        Key fleet_private_key;

        X509 *certificate;
        SSL_CTX *tls;
        /* "Bearer " and the relay key. */
        char authorization[8 + KEY_HEX_SIZE];

        Trust__Revocations revocations;
        Index revoked_keys;
} Identity;

/* Fresh keys, with a certificate that nobody vouches for. */
Identity *identity_new(void);
/* The same machine, with another key for the relay. */
Identity *identity_with_relay_key(const Identity *identity, const Key *relay_key);
/* Changes only Identity.authorization. */
void identity_authorize_with(Identity *identity, const Key *key);
Identity *identity_free(Identity *identity);
DEFINE_CLEANUP(Identity *, identity_free)

/* Fails unless the fleet key has signed @certificate for our key. */
int identity_set_certificate(Identity *identity, X509 *certificate);

/* Returns 0 with *@ret NULL if there is no such file. */
int identity_load(const char *path, Identity **ret, Error *error);
int identity_save(const Identity *identity, const char *path, Error *error);

bool identity_is_revoked(const Identity *identity, const Key *key);
/* Owner only. */
void identity_revoke(Identity *identity, const Key *key);
/* Adds those that are new, up to the first that the fleet key has not signed. Returns how many. */
size_t identity_add_revocations(Identity *identity, const Trust__Revocations *revocations);
