#include "base/text.h"
#include "fuzz.h"
#include "member/move.h"

#define CHECKSUM_SIZE 4

static void try_text(const char *text) {
        Token token;
        Error error;

        if (token_parse(text, &token, &error) < 0)
                return;

        _cleanup_free_ char *formatted = token_format(&token);
        assert(token_parse(formatted, &token, &error) >= 0);
        assert(token.role == ROLE_OWNER ||
               ((name_is_valid(token.name) || (token.kind != TOKEN_SINGLE && isempty(token.name))) &&
                name_is_valid(token.owner)));
}

/* The input is tried as a token, and as the message inside one, since no search gets past a checksum. */
void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input), *wrapped = new0(char, 2 * input.size + 32);
        _cleanup_buffer_ Buffer raw = {};
        Key checksum = sha256(input);

        _cleanup_proto_ Trust__Move *move = proto_unpack(&trust__move__descriptor, input);
        static Key fleet_key;

        if (key_equal(&fleet_key, &(Key) {}))
                fleet_key = ed25519_public_of(&(Key) { { 1 } });

        assert(!move || move_verify(move, &fleet_key, &(Token) {}) < 0);
        try_text(text);
        buffer_append(&raw, input);
        buffer_append(&raw, BYTES(checksum.bytes, CHECKSUM_SIZE));
        EVP_EncodeBlock((uint8_t *) stpcpy(wrapped, "nfltr1_"), raw.memory, (int) raw.size);
        *strchrnul(wrapped, '=') = '\0';
        try_text(wrapped);
}

void fuzz_make_seeds(void) {
        Token token = {
                .relay = { .host = "relay", .port = 1 }, .role = ROLE_NODE, .name = "n", .owner = "o"
        };
        _cleanup_free_ char *text = token_format(&token);
        Trust__RelayAddress relay = relay_address_to_proto(&token.relay);
        Trust__Token message = TRUST__TOKEN__INIT;
        _cleanup_buffer_ Buffer raw = {};

        message.relay = &relay;
        message.secret = message.fleet_key = proto_field(KEY_BYTES(token.secret));
        message.role = TRUST__ROLE__ROLE_NODE;
        message.name = message.owner = token.name;
        proto_pack(&raw, &message);
        fuzz_add_seed(buffer_bytes(&raw));
        fuzz_add_text(text);
}
