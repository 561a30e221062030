#pragma once

#include "base/clock.h"
#include "net/identity.h"
#include "net/token.h"

/* Redeems a token at the relay, and gets a certificate from the owner, or as the owner makes the fleet key.
 */
typedef struct Join Join;

/* Gets the new identity to own, or NULL and an error. It must free the join. */
typedef void (*JoinHandler)(Identity *identity, const Error *error, void *userdata);

/* The keys wait in @pending_path, so that a join which failed half-way can be repeated with its token. @name
 * is for an owner; an invitation has its own. */
int join_start(sd_event *event, const Token *token, const char *name, const char *pending_path,
               JoinHandler handler, void *userdata, Join **ret, Error *error);
Join *join_free(Join *join);
