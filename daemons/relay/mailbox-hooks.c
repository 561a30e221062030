/* The rules of hooks: making one, taking its posts, and counting what its reader has missed. */

#include <stdio.h>

#include "base/proto.h"
#include "relay/mailbox-private.h"

const Error no_such_hook = { ERROR_NOT_FOUND, "This machine has no such hook." };

MailboxName hook_mailbox_name(const char *id) {
        MailboxName name;

        snprintf(name.text, sizeof(name.text), HOOK_MAILBOX_PREFIX "%s", id);
        return name;
}

Mailbox *hook_find_own(const Mailboxes *all, const MailboxJob *job, const char *id) {
        Mailbox *box = mailboxes_find(all, job->account, hook_mailbox_name(id).text);

        return box && streq(box->hook->identity.machine, job->machine) ? box : NULL;
}

static Mailbox__Hook *describe_hook(const Mailbox *box) {
        Mailbox__Hook *description = mailbox_message_new(&mailbox__hook__descriptor);
        const Hook *hook = box->hook;

        description->id = xstrdup(hook->identity.id);
        description->kind = hook->identity.kind;
        description->mailbox = xstrdup(box->name);
        description->created_unix_usec = hook->created;
        description->accepted = hook->tally.n[POST_ACCEPTED];
        description->duplicates = hook->tally.n[POST_DUPLICATE];
        description->dropped_rate_limited = hook->tally.n[POST_RATE_LIMITED];
        description->dropped_mailbox_full = hook->tally.n[POST_MAILBOX_FULL];
        description->rejected_too_large = hook->tally.n[POST_TOO_LARGE];
        description->failed_authentications = hook->tally.n[POST_UNAUTHENTICATED];
        return description;
}

int hook_create(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        Hook hook = { .created = now };

        if (hook_identity_make(job->account, job->machine, job->request, &hook.identity, error) < 0)
                return -EINVAL;

        Mailbox *box = hook_find_own(all, job, hook.identity.id);
        if (box ? !hook_identity_equal(&box->hook->identity, &hook.identity) :
                  index_find(&all->hooks_by_id, hook.identity.id, 0) != NULL)
                return error_set(error, ERROR_ALREADY_EXISTS,
                                 "Another hook has that id. Choose a random one.");

        if (!box) {
                if (mailboxes_check_member(all, job->account, job->machine, error) < 0)
                        return -EINVAL;
                if (mailboxes_pool(all, job->account, true)->n_mailboxes >= MAILBOXES_PER_POOL_MAX)
                        return error_set(error, ERROR_LIMIT_EXCEEDED,
                                         "An account has at most %d hooks. Revoke one.",
                                         MAILBOXES_PER_POOL_MAX);

                box = mailbox_create(all, job->account, hook_mailbox_name(hook.identity.id).text, &hook,
                                     now);
                all->storage->put_hook(all->userdata, box);
        }
        job->response = describe_hook(box);
        return 0;
}

int hook_revoke(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        Mailbox *box = hook_find_own(all, job, ((const Mailbox__RevokeHookRequest *) job->request)->id);

        if (box)
                mailbox_drop(all, box);
        return 0;
}

int hook_list(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        Mailbox__ListHooksResponse *response =
                mailbox_message_new(&mailbox__list_hooks_response__descriptor);
        const Pool *pool = mailboxes_pool(all, job->account, true);
        const Mailbox *box;

        response->hooks = new0(Mailbox__Hook *, pool->n_mailboxes);
        TAILQ_FOREACH(box, &pool->mailboxes, link)
                if (streq(box->hook->identity.machine, job->machine))
                        response->hooks[response->n_hooks++] = describe_hook(box);
        job->response = response;
        return 0;
}

static void count(Hook *hook, PostOutcome outcome, uint64_t n) {
        hook->tally.n[outcome] += n;
        if (post_outcome_is_loss(outcome))
                hook->n_untold += n;
}

static int take_post(Mailboxes *all, Mailbox *box, MailboxJob *job, usec_t now, Error *error) {
        Mailbox__Envelope envelope = *(const Mailbox__Envelope *) job->request;
        Hook *hook = box->hook;
        Marks marks = {};

        memcpy(marks.key, job->delivery.bytes, sizeof(marks.key));
        /* The signature does not cover the delivery id, so a captured post could come again under any. */
        if (hook->identity.kind == MAILBOX__HOOK_KIND__HOOK_KIND_GITHUB)
                mark_make(proto_bytes(envelope.payload), marks.body);

        const Receipt *first = mailbox_find_receipt(box, &marks);
        if (first) {
                count(hook, POST_DUPLICATE, 1);
                return mailbox_answer_append(job, first->seq, true);
        }
        if (mailbox_make_room(all, box->pool, box, envelope.payload.len, now, error) < 0) {
                count(hook, POST_MAILBOX_FULL, 1);
                return -EINVAL;
        }

        count(hook, POST_ACCEPTED, 1);
        envelope.dropped_before = EXCHANGE(hook->n_untold, 0);

        usec_t ttl = hook_is_of_device(&hook->identity) ? FROM_DEVICE_TTL : ENVELOPE_TTL_MAX;

        return mailbox_answer_append(job, mailbox_enqueue(all, box, &envelope, &marks, ttl, now), false);
}

int hook_post(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        Mailbox *box = mailbox_expire(all, hook_find_own(all, job, job->hook_id), now);

        if (!box)
                return error_copy(error, &no_such_hook);

        for (PostOutcome outcome = 0; outcome < N_POST_OUTCOMES; outcome++)
                count(box->hook, outcome, job->tally.n[outcome]);

        int r = job->request ? take_post(all, box, job, now, error) : 0;

        all->storage->put_hook(all->userdata, box);
        return r;
}

/* A webhook's sender was told that all is well, so its reader must learn of the loss. */
void hook_count_expired(Mailboxes *all, Mailbox *box, const Slot *slot) {
        if (!box->hook || hook_is_of_device(&box->hook->identity))
                return;

        _cleanup_proto_ Mailbox__Envelope *envelope = all->storage->get_envelope(all->userdata, slot->seq);

        box->hook->n_expired += 1 + (envelope ? envelope->dropped_before : 0);
        all->storage->put_hook(all->userdata, box);

        /* Its row may outlast a restart, and would be counted again. */
        if (box->slots.size == 0) {
                box->acked = slot->seq;
                all->storage->put_mailbox(all->userdata, box);
        }
}
