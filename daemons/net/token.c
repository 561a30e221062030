#include <ctype.h>

#include "base/text.h"
#include "net/token.h"

#define PREFIX "nfltr1_"
#define CHECKSUM_SIZE 4
#define TOKEN_SIZE_MAX (2 * KIB)

static void translate(char *s, const char *from, const char *to) {
        for (; (s = strpbrk(s, from)); s++)
                *s = to[strchr(from, *s) - from];
}

char *token_format(const Token *token) {
        Trust__RelayAddress relay = relay_address_to_proto(&token->relay);
        Trust__Token message = TRUST__TOKEN__INIT;
        _cleanup_buffer_ Buffer raw = {};
        char encoded[TOKEN_SIZE_MAX];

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

        EVP_EncodeBlock((uint8_t *) encoded, raw.memory, (int) raw.size);
        translate(encoded, "+/", "-_");
        return xasprintf(PREFIX "%.*s", (int) strcspn(encoded, "="), encoded);
}

static Trust__Token *decode(const char *base64url) {
        int n_padding = (int) (-strlen(base64url) % 4);
        _cleanup_free_ char *padded = xasprintf("%s%.*s", base64url, n_padding, "===");
        uint8_t raw[TOKEN_SIZE_MAX];

        translate(padded, "-_", "+/");
        int size =
                EVP_DecodeBlock(raw, (uint8_t *) padded, (int) strlen(padded)) - n_padding - CHECKSUM_SIZE;
        if (size <= 0)
                return NULL;

        Key checksum = sha256(BYTES(raw, (size_t) size));
        if (memcmp(checksum.bytes, raw + size, CHECKSUM_SIZE) != 0)
                return NULL;
        return proto_unpack(&trust__token__descriptor, BYTES(raw, (size_t) size));
}

static bool read_fields(const Trust__Token *message, Token *ret) {
        *ret = (Token){ .role = (Role) message->role };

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

        if (strncasecmp(joined, PREFIX, strlen(PREFIX)) != 0)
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
