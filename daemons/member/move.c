#include "member/move.h"

#define MOVE_CONTEXT "nfltr move v1"

void token_address(Token *token, const Identity *owner) {
        token->relay = owner->relay;
        token->relay_serial = owner->relay_serial;
        token->fleet_key = owner->fleet_key;
        STRING_COPY(token->owner, owner->self.name);
}

Token move_token(const Identity *owner) {
        Key seed = hkdf_sha256(&owner->private_key, "nfltr move token v1");
        Token token = { .secret = hmac_sha256(&seed, KEY_BYTES(owner->ticket_hash)),
                        .role = ROLE_NODE,
                        .kind = TOKEN_MOVE };

        token_address(&token, owner);
        return token;
}

static Bytes signed_text(Buffer *text, const char *token) {
        buffer_append(text, BYTES_OF(MOVE_CONTEXT));
        buffer_append(text, bytes_from_string(token));
        return buffer_bytes(text);
}

void move_announce(ChannelGroup *group, const Identity *owner) {
        Token token = move_token(owner);
        _cleanup_free_ char *formatted = token_format(&token);
        Trust__Move move = TRUST__MOVE__INIT;
        _cleanup_buffer_ Buffer text = {};
        uint8_t signature[SIGNATURE_SIZE];

        ed25519_sign(&owner->fleet_private_key, signed_text(&text, formatted), signature);
        move.token = formatted;
        move.signature = proto_field(BYTES_OF(signature));
        channel_group_send(group, MESSAGE(MOVE, move, &move));
}

int move_verify(const Trust__Move *move, const Key *fleet_key, Token *ret) {
        _cleanup_buffer_ Buffer text = {};
        Error ignored;

        if (!ed25519_verify(fleet_key, signed_text(&text, move->token), proto_bytes(move->signature)))
                return -EKEYREJECTED;
        return token_parse(move->token, ret, &ignored);
}
