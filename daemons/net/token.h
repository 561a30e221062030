#pragma once

#include "base/error.h"
#include "net/tls.h"

/* What `relay init` and `invite` print. trust.proto describes the fields. */
typedef struct Token {
        RelayAddress relay;
        Key secret;
        Role role;
        char name[NAME_SIZE], owner[NAME_SIZE];
        Key fleet_key;
} Token;

char *token_format(const Token *token);
/* White space anywhere, and quotes around it, are ignored: terminals and mail wrap long lines. */
int token_parse(const char *text, Token *ret, Error *error);

/* The relay sees the ticket and stores its hash. Only the owner and the joiner know the enrolment secret. */
Key token_ticket(const Token *token);
Key token_ticket_hash(const Token *token);
Key token_enrolment_secret(const Token *token);
