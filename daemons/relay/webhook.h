#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/index.h"
#include "base/names.h"
#include "mailbox.pb-c.h"
#include "net/crypto.h"
#include "net/tally.h"

/* What a post has to pass before it may cost the store anything: the secret, the size and the rate. No I/O.
 */

#define POST_SIZE_MAX (64 * KIB)
#define POSTS_PER_MINUTE_MAX 600
/* GitHub sends no more. A signed body is read this far, to learn whether a true event is being refused. */
#define SIGNED_SIZE_MAX (25 * MIB)
#define VERIFIER_SIZE_MIN 16
#define VERIFIER_SIZE_MAX 256

typedef enum PostOutcome {
        POST_ACCEPTED,
        POST_DUPLICATE,
        POST_RATE_LIMITED,
        POST_MAILBOX_FULL,
        POST_TOO_LARGE,
        POST_UNAUTHENTICATED,
        N_POST_OUTCOMES,
} PostOutcome;

typedef struct PostTally {
        uint64_t n[N_POST_OUTCOMES];
} PostTally;

/* Whether the hook's reader has missed an event. */
static inline bool post_outcome_is_loss(PostOutcome outcome) {
        return outcome == POST_RATE_LIMITED || outcome == POST_MAILBOX_FULL || outcome == POST_TOO_LARGE;
}

typedef struct HookIdentity {
        char id[RANDOM_ID_SIZE], account[NAME_SIZE], machine[NAME_SIZE];
        Mailbox__HookKind kind;
        uint8_t verifier[VERIFIER_SIZE_MAX];
        size_t verifier_size;
} HookIdentity;

static inline bool hook_is_to_device(const HookIdentity *hook) {
        return hook->kind == MAILBOX__HOOK_KIND__HOOK_KIND_TO_DEVICE;
}

static inline bool hook_is_of_device(const HookIdentity *hook) {
        return hook->kind == MAILBOX__HOOK_KIND__HOOK_KIND_FROM_DEVICE || hook_is_to_device(hook);
}

typedef void (*HookVisitor)(const HookIdentity *identity, void *userdata);

int hook_identity_make(const char *account, const char *machine, const Mailbox__CreateHookRequest *request,
                       HookIdentity *ret, Error *error);
bool hook_identity_equal(const HookIdentity *a, const HookIdentity *b);
bool hook_belongs_to(const HookIdentity *hook, const char *account, const char *machine);

typedef struct Webhook {
        HookIdentity identity;
        /* When each post of the last minute was let in. */
        Buffer admissions;
        /* Refusals that the store has yet to hear of. */
        PostTally unsaved;
        /* What its senders take of the relay. NULL until the adapter sets it. */
        Tally *tally;
        TAILQ_ENTRY(Webhook) link;
} Webhook;

typedef struct Webhooks {
        TAILQ_HEAD(, Webhook) all;
        Index by_id;
} Webhooks;

void webhooks_init(Webhooks *webhooks);
void webhooks_done(Webhooks *webhooks);
/* Does nothing if the hook is there. */
void webhooks_add(Webhooks *webhooks, const HookIdentity *identity);
void webhooks_remove(Webhooks *webhooks, Webhook *webhook);
Webhook *webhooks_find(const Webhooks *webhooks, const char *id);

/* The hook to a device that has this id and takes this header Authorization, or NULL. */
Webhook *webhooks_find_to_device(const Webhooks *webhooks, const char *id, const char *authorization);

/* A post whose body is arriving. For an unknown hook it takes the same steps, with a random secret. */
typedef struct Post {
        /* Of the hook as it was when the post began. */
        HookIdentity identity;
        bool has_token;
        /* NULL unless the post is signed. */
        EVP_MAC_CTX *mac;
        Key signature;
        size_t size;
} Post;

/* The last two are the headers Authorization and X-Hub-Signature-256, or empty. */
void post_begin(Post *post, const Webhooks *webhooks, const char *id, const char *authorization,
                const char *signature);
void post_done(Post *post);
/* The caller keeps the body, for as long as it is not too large. */
void post_feed(Post *post, Bytes bytes);
bool post_wants_more(const Post *post);
/* Counts a refusal in the hook's tally. POST_ACCEPTED means that the body may go to the store. @now is
 * monotonic. Gives the hook, or NULL. */
PostOutcome post_judge(Post *post, Webhooks *webhooks, usec_t now, Webhook **ret);
/* How long until the rate lets another post in. */
usec_t webhook_delay(Webhook *webhook, usec_t now);
/* A post that was let in has turned out to be a repeat. Replaying one takes no secret, so it is free. */
void webhook_refund(Webhook *webhook);
