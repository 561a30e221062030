#pragma once

#include <openssl/x509.h>

#include "base/names.h"
#include "net/crypto.h"
#include "trust.pb-c.h"

typedef enum Role {
        ROLE_NONE = TRUST__ROLE__ROLE_NONE,
        ROLE_OWNER = TRUST__ROLE__ROLE_OWNER,
        ROLE_HUB = TRUST__ROLE__ROLE_HUB,
        ROLE_NODE = TRUST__ROLE__ROLE_NODE,
        ROLE_SCRIPT = TRUST__ROLE__ROLE_SCRIPT,
} Role;

/* "" for anything but a role. */
const char *role_name(Role role);
Role role_from_name(const char *name);

static inline bool role_is_hub(Role role) {
        return role == ROLE_OWNER || role == ROLE_HUB;
}

static inline bool role_is_machine(Role role) {
        return role_is_hub(role) || role == ROLE_NODE;
}

/* Who holds a key. Without a role, the fleet key does not vouch for it and the name is empty. */
typedef struct Principal {
        Key key;
        char name[NAME_SIZE];
        Role role;
} Principal;

DEFINE_CLEANUP(X509 *, X509_free)

/* Certificates never expire, so that a wrong clock locks nobody out. Revocation ends them. */
X509 *certificate_new(EVP_PKEY *subject_key, const char *common_name, const char *unit);
/* The name is the subject's CN, and the role its OU. */
X509 *certificate_issue(const Key *issuer_private_key, const Principal *subject);
/* Fails only if the key is not Ed25519. */
int certificate_identify(X509 *certificate, const Key *fleet_key, Principal *ret);

void certificate_encode(X509 *certificate, Buffer *out);
X509 *certificate_decode(Bytes der);
/* SHA-256 of the SubjectPublicKeyInfo. */
Key certificate_pin(X509 *certificate);
