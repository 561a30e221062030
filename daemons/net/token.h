#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "net/tls.h"

#define INVITATION_TTL_MAX (30 * USEC_PER_DAY)

typedef enum TokenKind {
        TOKEN_SINGLE = TRUST__TOKEN_KIND__TOKEN_KIND_SINGLE,
        TOKEN_SHARED = TRUST__TOKEN_KIND__TOKEN_KIND_SHARED,
        TOKEN_MOVE = TRUST__TOKEN_KIND__TOKEN_KIND_MOVE,
} TokenKind;

/* What `relay init` and `invite` print. trust.proto describes the fields. */
typedef struct Token {
        RelayAddress relay;
        Key secret;
        Role role;
        char name[NAME_SIZE], owner[NAME_SIZE];
        Key fleet_key;
        TokenKind kind;
        uint64_t relay_serial;
} Token;

char *token_format(const Token *token);
/* White space anywhere, and quotes around it, are ignored: terminals and mail wrap long lines. */
int token_parse(const char *text, Token *ret, Error *error);

/* The relay sees the ticket and stores its hash. Only the owner and the joiner know the enrolment secret. */
Key token_ticket(const Token *token);
Key token_ticket_hash(const Token *token);
Key token_enrolment_secret(const Token *token);
