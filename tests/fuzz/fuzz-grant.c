#include "fuzz.h"
#include "net/grant.h"

static const Key private_key = { { 1 } }, fleet_key = { { 2 } };

/* However a grant is spelled, it passes only as what was signed. */
void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);
        Key public_key = ed25519_public_of(&private_key);
        Grant grant;
        Error error;

        if (grant_parse(text, &grant, &error) < 0)
                return;

        assert(random_id_is_valid(grant.id) && name_is_valid(grant.node));
        if (grant_is_signed_by(&grant, &fleet_key, &public_key))
                assert(grant.expires == USEC_PER_DAY &&
                       grant_check(&grant, "node", bytes_from_string("work"), 0, &error) >= 0);
}

void fuzz_make_seeds(void) {
        Key hash = sha256(bytes_from_string("work"));
        _cleanup_free_ char *text = grant_make(&private_key, &fleet_key, "node", USEC_PER_DAY, &hash);

        fuzz_add_text(text);
}
