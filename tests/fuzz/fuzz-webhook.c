/* Posts to a hook of each kind. An input is a line each for the hook's id, Authorization and the signature,
 * and then the body. */

#include "base/text.h"
#include "fuzz.h"
#include "relay/webhook.h"

#define SECRET "a secret of exactly 32 bytes...."

static Key signature_of(Bytes body) {
        return hmac_sha256((const Key *) SECRET, body);
}

void fuzz(Bytes input) {
        HookIdentity bearer = { "bearer", .kind = MAILBOX__HOOK_KIND__HOOK_KIND_BEARER,
                                .verifier_size = KEY_SIZE },
                     github = { "github", .kind = MAILBOX__HOOK_KIND__HOOK_KIND_GITHUB, SECRET, KEY_SIZE };
        _cleanup_free_ char *id = fuzz_line(&input), *authorization = fuzz_line(&input),
                            *signature = fuzz_line(&input);
        _cleanup_(webhooks_done) Webhooks webhooks;
        _cleanup_(post_done) Post post;
        Key expected = signature_of(input);
        char digits[KEY_HEX_SIZE];
        Webhook *w;

        memcpy(bearer.verifier, sha256(bytes_from_string(SECRET)).bytes, KEY_SIZE);
        webhooks_init(&webhooks);
        webhooks_add(&webhooks, &bearer);
        webhooks_add(&webhooks, &github);

        post_begin(&post, &webhooks, id, authorization, signature);
        post_feed(&post, bytes_head(input, input.size / 2));
        post_feed(&post, bytes_skip(input, input.size / 2));

        hex_encode(KEY_BYTES(expected), digits);
        if (post_judge(&post, &webhooks, 0, &w) != POST_UNAUTHENTICATED)
                assert(streq(id, "bearer") ? strstr(authorization, SECRET) != NULL :
                                             streq(id, "github") && strcasestr(signature, digits));
        else
                assert(!streq(id, "github") || !startswith(signature, "sha256=") ||
                       !streq(signature + 7, digits));
}

void fuzz_make_seeds(void) {
        Key signature = signature_of(bytes_from_string("{}"));
        char digits[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(signature), digits);

        _cleanup_free_ char *seed = xasprintf("github\n\nsha256=%s\n{}", digits);

        fuzz_add_text(seed);
        fuzz_add_text("bearer\nBearer " SECRET "\n\n{}");
}
