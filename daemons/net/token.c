#include <ctype.h>

#include "base/text.h"
#include "net/base64url.h"
#include "net/token.h"

#define PREFIX "nfltr1_"
#define CHECKSUM_SIZE 4
#define TOKEN_SIZE_MAX (2 * KIB)

char *token_format(const Token *token) {
        Trust__RelayAddress relay = relay_address_to_proto(&token->relay);
        Trust__Token message = TRUST__TOKEN__INIT;
        _cleanup_buffer_ Buffer raw = {};

        message.relay = &relay;
        message.secret = proto_field(KEY_BYTES(token->secret));
        message.role = (Trust__Role) token->role;
        if (token->role != ROLE_OWNER) {
                message.name = (char *) token->name;
                message.kind = (Trust__TokenKind) token->kind;
                message.relay_serial = token->relay_serial;
                message.owner = (char *) token->owner;
                message.fleet_key = proto_field(KEY_BYTES(token->fleet_key));
        }
        proto_pack(&raw, &message);

        Key checksum = sha256(buffer_bytes(&raw));
        buffer_append(&raw, BYTES(checksum.bytes, CHECKSUM_SIZE));

        _cleanup_free_ char *encoded = base64url_encode(buffer_bytes(&raw));
        return xasprintf(PREFIX "%s", encoded);
}

static Trust__Token *decode(const char *base64url) {
        _cleanup_buffer_ Buffer raw = {};

        if (base64url_decode(base64url, &raw) < 0 || raw.size <= CHECKSUM_SIZE)
                return NULL;

        Bytes message = bytes_head(buffer_bytes(&raw), raw.size - CHECKSUM_SIZE);
        Key checksum = sha256(message);

        if (memcmp(checksum.bytes, message.data + message.size, CHECKSUM_SIZE) != 0)
                return NULL;
        return proto_unpack(&trust__token__descriptor, message);
}

static bool read_fields(const Trust__Token *message, Token *ret) {
        *ret = (Token) { .role = (Role) message->role };

        if (relay_address_from_proto(message->relay, &ret->relay) < 0 || !role_is_machine(ret->role) ||
            !PROTO_COPY(ret->secret.bytes, message->secret))
                return false;

        if (ret->role == ROLE_OWNER)
                return true;

        ret->kind = (TokenKind) message->kind;
        ret->relay_serial = message->relay_serial;
        return ret->kind <= TOKEN_MOVE &&
               (isempty(message->name) ? ret->kind != TOKEN_SINGLE :
                                         name_normalize(message->name, ret->name) >= 0) &&
               name_normalize(message->owner, ret->owner) >= 0 &&
               PROTO_COPY(ret->fleet_key.bytes, message->fleet_key);
}

int token_parse(const char *text, Token *ret, Error *error) {
        char joined[TOKEN_SIZE_MAX] = "";

        /* Mail and chat add line breaks, quotes, and beyond ASCII their typographic kin. */
        for (size_t n = 0; *text && n < sizeof(joined) - 1; text++)
                if (isascii(*text) && !strchr(WHITESPACE "'\"`", *text))
                        joined[n++] = *text;

        if (!startswith_no_case(joined, PREFIX))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "That is not a token. A token starts with " PREFIX
                                 " and comes from `nfltrctl relay init` or `nfltrctl invite`.");

        _cleanup_proto_ Trust__Token *message = decode(joined + strlen(PREFIX));
        if (!message || !read_fields(message, ret))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "The token is cut short or altered. Copy all of it again, and nothing else.");
        return 0;
}

Key token_ticket(const Token *token) {
        return hkdf_sha256(&token->secret, "nfltr relay ticket v1");
}

Key token_ticket_hash(const Token *token) {
        Key ticket = token_ticket(token);

        return sha256(KEY_BYTES(ticket));
}

Key token_enrolment_secret(const Token *token) {
        return hkdf_sha256(&token->secret, "nfltr enrolment secret v1");
}
