#pragma once

#include "base/clock.h"
#include "net/identity.h"
#include "net/token.h"

/* Redeems a token at the relay, and gets a certificate from the owner, or as the owner makes the fleet key.
 */
typedef struct Join Join;

/* Gets the new identity to own, or an error, or neither if the machine turns out to be a member already. It
 * must free the join. */
typedef void (*JoinHandler)(Identity *identity, const Error *error, void *userdata);

typedef struct JoinPlan {
        Token token;
        /* For an owner or a shared invitation. */
        char name[NAME_SIZE];
        /* Who the machine is now, if it is to stay that. It gets new keys only if these are revoked. */
        const Identity *member;
        /* New keys wait here, so that a join which failed half-way can be repeated with its token. */
        const char *pending_path;
        /* Do not wait for an owner who is away, since the whole join will be tried again. */
        bool is_repeated;
} JoinPlan;

int join_start(sd_event *event, const JoinPlan *plan, JoinHandler handler, void *userdata, Join **ret,
               Error *error);
Join *join_free(Join *join);
