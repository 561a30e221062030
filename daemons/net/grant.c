#include <inttypes.h>

#include "base/parse.h"
#include "base/text.h"
#include "net/grant.h"

#define PREFIX "grant1"

static void append_unsigned(Buffer *out, const Grant *g) {
        char hash[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(g->prompt_hash), hash);
        buffer_printf(out, PREFIX ":%s:%" PRIu64 ":%s:%s", g->node, g->expires / USEC_PER_SEC, g->id, hash);
}

static Bytes grant_statement(Buffer *out, const Grant *g, const Key *fleet_key) {
        buffer_append(out, BYTES_OF("nfltr grant v1"));
        buffer_append(out, KEY_BYTES(*fleet_key));
        append_unsigned(out, g);
        return buffer_bytes(out);
}

char *grant_make(const Key *private_key, const Key *fleet_key, const char *node, usec_t expires,
                 const Key *prompt_hash) {
        Grant g = { .expires = expires, .prompt_hash = *prompt_hash };
        _cleanup_buffer_ Buffer statement = {};
        char signature[2 * SIGNATURE_SIZE + 1];
        Buffer text = {};

        STRING_COPY(g.node, node);
        random_id_make(g.id);
        ed25519_sign(private_key, grant_statement(&statement, &g, fleet_key), g.signature);
        hex_encode(BYTES_OF(g.signature), signature);

        append_unsigned(&text, &g);
        buffer_printf(&text, ":%s", signature);
        return buffer_take_string(&text);
}

int grant_parse(const char *text, Grant *ret, Error *error) {
        _cleanup_free_ char *trimmed =
                strlen(text) <= GRANT_TEXT_SIZE_MAX ? text_trimmed(text) : xstrdup("");
        _cleanup_strv_ char **parts = strv_split(trimmed, ":");
        uint8_t id[RANDOM_ID_SIZE / 2];
        uint64_t seconds;

        *ret = (Grant) {};
        if (strv_length(parts) != 6 || !strcaseeq(parts[0], PREFIX) ||
            name_normalize(parts[1], ret->node) < 0 ||
            parse_unsigned(parts[2], 0, UINT32_MAX * UINT64_C(100), &seconds) < 0 ||
            hex_decode(parts[3], id, sizeof(id)) < 0 ||
            hex_decode(parts[4], ret->prompt_hash.bytes, KEY_SIZE) < 0 ||
            hex_decode(parts[5], ret->signature, SIGNATURE_SIZE) < 0)
                return error_set(error, ERROR_APPROVAL_REFUSED,
                                 "That is not a whole grant. Copy all of it, from " PREFIX ": on.");

        /* One spelling, so that a spent id cannot come again in capitals. */
        hex_encode(BYTES_OF(id), ret->id);
        ret->expires = seconds * USEC_PER_SEC;
        return 0;
}

int grant_check(const Grant *g, const char *node, Bytes prompt, usec_t now, Error *error) {
        Key hash = sha256(prompt);

        if (!streq(g->node, node))
                return error_set(error, ERROR_APPROVAL_REFUSED, "The grant is for the node %s, not %s.",
                                 g->node, node);
        if (!key_equal(&hash, &g->prompt_hash))
                return error_set(error, ERROR_APPROVAL_REFUSED,
                                 "The grant is for another prompt. Give exactly the one that was approved.");
        if (g->expires <= now)
                return error_set(error, ERROR_APPROVAL_REFUSED, "The grant has expired. Ask for a new one.");
        return 0;
}

bool grant_is_signed_by(const Grant *g, const Key *fleet_key, const Key *public_key) {
        _cleanup_buffer_ Buffer statement = {};

        return ed25519_verify(public_key, grant_statement(&statement, g, fleet_key), BYTES_OF(g->signature));
}

static Bytes verdict_statement(Buffer *out, const PausedCall *call) {
        const char *const fields[] = { call->node, call->turn_id, call->ask_id, call->tool, call->input };

        buffer_append(out, BYTES_OF("nfltr verdict v1"));
        buffer_append(out, KEY_BYTES(call->fleet_key));
        for (size_t i = 0; i < ELEMENTSOF(fields); i++)
                buffer_append(out, BYTES(fields[i], strlen(fields[i]) + 1));
        return buffer_bytes(out);
}

static void verdict_sign(const Key *private_key, const PausedCall *call,
                         uint8_t ret[static SIGNATURE_SIZE]) {
        _cleanup_buffer_ Buffer statement = {};

        ed25519_sign(private_key, verdict_statement(&statement, call), ret);
}

bool verdict_is_signed_by(const PausedCall *call, Bytes signature, const Key *public_key) {
        _cleanup_buffer_ Buffer statement = {};

        return ed25519_verify(public_key, verdict_statement(&statement, call), signature);
}

static PausedCall paused_call_from_json(const Key *fleet_key, Json *petition) {
        return (PausedCall) { *fleet_key,
                              strempty(json_get_string(petition, "machine")),
                              strempty(json_get_string(petition, "turn_id")),
                              strempty(json_get_string(petition, "ask_id")),
                              strempty(json_get_string(petition, "tool")),
                              strempty(json_get_string(petition, "text")) };
}

char *petition_sign(const Key *private_key, const Key *fleet_key, Json *petition, usec_t expires) {
        PausedCall call = paused_call_from_json(fleet_key, petition);
        uint8_t signature[SIGNATURE_SIZE];
        char hex[2 * SIGNATURE_SIZE + 1];
        Key prompt_hash = sha256(json_get_bytes(petition, "text"));

        if (!json_string_is(petition, "kind", "command"))
                return grant_make(private_key, fleet_key, call.node, expires, &prompt_hash);

        verdict_sign(private_key, &call, signature);
        hex_encode(BYTES_OF(signature), hex);
        return xstrdup(hex);
}

bool petition_is_signed_by(const Key *fleet_key, Json *petition, const char *proof, const Key *public_key) {
        PausedCall call = paused_call_from_json(fleet_key, petition);
        uint8_t signature[SIGNATURE_SIZE];
        Error ignored;
        Grant grant;

        if (json_string_is(petition, "kind", "command"))
                return hex_decode(proof, signature, sizeof(signature)) >= 0 &&
                       verdict_is_signed_by(&call, BYTES_OF(signature), public_key);
        return grant_parse(proof, &grant, &ignored) >= 0 &&
               grant_check(&grant, call.node, json_get_bytes(petition, "text"), 0, &ignored) >= 0 &&
               grant_is_signed_by(&grant, fleet_key, public_key);
}
