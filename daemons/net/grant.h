#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/names.h"
#include "net/crypto.h"

/* What an approver signs with Ed25519. Both kinds name the fleet, since a key may serve several. */

#define GRANT_TTL_DEFAULT USEC_PER_HOUR
#define GRANT_TTL_MAX USEC_PER_DAY
#define GRANT_TEXT_SIZE_MAX 400

/* Leave to run one prompt once, on one node. */
typedef struct Grant {
        char node[NAME_SIZE], id[RANDOM_ID_SIZE];
        /* By CLOCK_REALTIME. */
        usec_t expires;
        Key prompt_hash;
        uint8_t signature[SIGNATURE_SIZE];
} Grant;

/* Returns "grant1:NODE:EXPIRY:ID:PROMPT_HASH:SIGNATURE", with the expiry in seconds and the rest in
 * hexadecimal. The signature is of "nfltr grant v1", a NUL, the fleet key, and that text up to its last
 * colon. */
char *grant_make(const Key *private_key, const Key *fleet_key, const char *node, usec_t expires,
                 const Key *prompt_hash);
/* These two fail with ERROR_APPROVAL_REFUSED. Neither looks at the signature. */
int grant_parse(const char *text, Grant *ret, Error *error);
int grant_check(const Grant *grant, const char *node, Bytes prompt, usec_t now, Error *error);
bool grant_is_signed_by(const Grant *grant, const Key *fleet_key, const Key *public_key);

/* A paused tool call. Its signature is of "nfltr verdict v1", a NUL, the fleet key, and then the node, the
 * turn's id, the ask's id, the tool and the input, each with a NUL after it. */
typedef struct PausedCall {
        Key fleet_key;
        const char *node, *turn_id, *ask_id, *tool, *input;
} PausedCall;

bool verdict_is_signed_by(const PausedCall *call, Bytes signature, const Key *public_key);

/* Approves a petition as the owner is shown it. Returns a grant, or for a command the signature in
 * hexadecimal. */
char *petition_sign(const Key *private_key, const Key *fleet_key, Json *petition, usec_t expires);
/* Whether petition_sign() gave @proof with that key's private half. */
bool petition_is_signed_by(const Key *fleet_key, Json *petition, const char *proof, const Key *public_key);
