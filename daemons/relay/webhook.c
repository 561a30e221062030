#include <openssl/core_names.h>
#include <openssl/crypto.h>

#include "base/proto.h"
#include "base/text.h"
#include "relay/webhook.h"

#define BEARER MAILBOX__HOOK_KIND__HOOK_KIND_BEARER
#define GITHUB MAILBOX__HOOK_KIND__HOOK_KIND_GITHUB

int hook_identity_make(const char *account, const char *machine, const Mailbox__CreateHookRequest *request,
                       HookIdentity *ret, Error *error) {
        size_t size = request->verifier.len;

        if (!random_id_is_valid(request->id))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A hook's id is 32 random hexadecimal digits, in lower case.");
        if (!((request->kind == BEARER || hook_is_of_device(&(HookIdentity) { .kind = request->kind })) &&
              size == KEY_SIZE) &&
            !(request->kind == GITHUB && size >= VERIFIER_SIZE_MIN && size <= VERIFIER_SIZE_MAX))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A hook is of the kind bearer, with the SHA-256 of its secret, or github, "
                                 "with a secret of %d to %d bytes.",
                                 VERIFIER_SIZE_MIN, VERIFIER_SIZE_MAX);

        *ret = (HookIdentity) { .kind = request->kind, .verifier_size = size };
        STRING_COPY(ret->id, request->id);
        STRING_COPY(ret->account, account);
        STRING_COPY(ret->machine, machine);
        memcpy(ret->verifier, request->verifier.data, size);
        return 0;
}

bool hook_belongs_to(const HookIdentity *hook, const char *account, const char *machine) {
        return streq(hook->account, account) && streq(hook->machine, machine);
}

bool hook_identity_equal(const HookIdentity *a, const HookIdentity *b) {
        return streq(a->id, b->id) && hook_belongs_to(a, b->account, b->machine) && a->kind == b->kind &&
               a->verifier_size == b->verifier_size &&
               CRYPTO_memcmp(a->verifier, b->verifier, a->verifier_size) == 0;
}

void webhooks_init(Webhooks *webhooks) {
        *webhooks = (Webhooks) {};
        TAILQ_INIT(&webhooks->all);
}

void webhooks_done(Webhooks *webhooks) {
        TAILQ_FOREACH_SAFE(w, &webhooks->all, link)
                webhooks_remove(webhooks, w);
}

Webhook *webhooks_find(const Webhooks *webhooks, const char *id) {
        return INDEX_FIND(&webhooks->by_id, id, Webhook, identity.id);
}

void webhooks_add(Webhooks *webhooks, const HookIdentity *identity) {
        if (webhooks_find(webhooks, identity->id))
                return;

        Webhook *w = new0(Webhook, 1);

        w->identity = *identity;
        index_add(&webhooks->by_id, w->identity.id);
        TAILQ_INSERT_TAIL(&webhooks->all, w, link);
}

void webhooks_remove(Webhooks *webhooks, Webhook *w) {
        index_remove(&webhooks->by_id, w->identity.id);
        TAILQ_REMOVE(&webhooks->all, w, link);
        buffer_done(&w->admissions);
        tally_unref(w->tally);
        free(w);
}

usec_t webhook_delay(Webhook *w, usec_t now) {
        while (w->admissions.size > 0) {
                usec_t oldest = *(const usec_t *) buffer_bytes(&w->admissions).data,
                       left = usec_until(oldest + USEC_PER_MINUTE, now);

                if (left > 0)
                        return w->admissions.size / sizeof(usec_t) < POSTS_PER_MINUTE_MAX ? 0 : left;
                buffer_consume(&w->admissions, sizeof(usec_t));
        }
        return 0;
}

void webhook_refund(Webhook *w) {
        w->admissions.size -= MIN(w->admissions.size, sizeof(usec_t));
}

static EVP_MAC_CTX *start_hmac(Bytes key) {
        EVP_MAC *hmac = must(EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL));
        EVP_MAC_CTX *context = must(EVP_MAC_CTX_new(hmac));
        OSSL_PARAM parameters[] = {
                OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *) "SHA256", 0),
                OSSL_PARAM_construct_end(),
        };

        EVP_MAC_free(hmac);
        must_succeed(EVP_MAC_init(context, key.data, key.size, parameters));
        return context;
}

/* It takes as long for a hook that is all zero. */
static bool has_token(const HookIdentity *hook, const char *authorization) {
        const char *token = startswith_no_case(authorization, "Bearer ");

        if (!token)
                return false;

        Key hash = sha256(text_trim(bytes_from_string(token)));

        return CRYPTO_memcmp(hash.bytes, hook->verifier, KEY_SIZE) == 0 &&
               (hook->kind == BEARER || hook_is_of_device(hook));
}

Webhook *webhooks_find_to_device(const Webhooks *webhooks, const char *id, const char *authorization) {
        Webhook *w = webhooks_find(webhooks, id);

        return has_token(w ? &w->identity : &(HookIdentity) {}, authorization) && w &&
                               hook_is_to_device(&w->identity) ?
                       w :
                       NULL;
}

void post_begin(Post *p, const Webhooks *webhooks, const char *id, const char *authorization,
                const char *signature) {
        const char *digits = startswith_no_case(signature, "sha256=");
        const Webhook *w = webhooks_find(webhooks, id);
        Key decoy = key_random();

        *p = (Post) { w ? w->identity : (HookIdentity) {} };

        p->has_token = has_token(&p->identity, authorization) && !hook_is_to_device(&p->identity);
        if (!p->has_token && digits && hex_decode(digits, p->signature.bytes, KEY_SIZE) >= 0)
                p->mac = start_hmac(p->identity.kind == GITHUB ?
                                            BYTES(p->identity.verifier, p->identity.verifier_size) :
                                            KEY_BYTES(decoy));
}

void post_done(Post *p) {
        EVP_MAC_CTX_free(TAKE_PTR(p->mac));
}

void post_feed(Post *p, Bytes bytes) {
        p->size += bytes.size;
        if (p->mac)
                must_succeed(EVP_MAC_update(p->mac, bytes.data, bytes.size));
}

bool post_wants_more(const Post *p) {
        return p->size <= (p->mac ? SIGNED_SIZE_MAX : POST_SIZE_MAX);
}

static bool is_authentic(Post *p) {
        Key expected;

        if (!p->mac)
                return p->has_token;

        must_succeed(EVP_MAC_final(p->mac, expected.bytes, &(size_t) { 0 }, KEY_SIZE));
        return key_equal(&expected, &p->signature);
}

PostOutcome post_judge(Post *p, Webhooks *webhooks, usec_t now, Webhook **ret) {
        bool is_genuine = is_authentic(p);
        Webhook *w = *ret = webhooks_find(webhooks, p->identity.id);
        PostOutcome outcome;

        /* The hook may have been revoked, or even made anew, while the body arrived. */
        if (!w || !is_genuine || !hook_identity_equal(&w->identity, &p->identity))
                outcome = POST_UNAUTHENTICATED;
        else if (p->size > POST_SIZE_MAX)
                outcome = POST_TOO_LARGE;
        else if (webhook_delay(w, now) > 0)
                outcome = POST_RATE_LIMITED;
        else {
                buffer_append(&w->admissions, BYTES(&now, sizeof(now)));
                return POST_ACCEPTED;
        }

        if (w)
                w->unsaved.n[outcome]++;
        return outcome;
}
