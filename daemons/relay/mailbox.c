#include "base/proto.h"
#include "relay/mailbox-private.h"

/* An account. It stays until that is removed. */
typedef struct Tenant {
        char name[NAME_SIZE];
        Pool plain, hooks;
        TAILQ_ENTRY(Tenant) link;
} Tenant;

/* What an envelope's tag, length and delivery_count add to a PullResponse, at most. */
#define ENVELOPE_OVERHEAD 10

#define N_ITEMS(type, buffer) ((buffer).size / sizeof(type))
#define ITEMS(type, buffer) ((type *) buffer_bytes(&(buffer)).data)
#define ITEM_FOREACH(type, item, buffer)                                                   \
        for (type *item = ITEMS(type, buffer), *item##_end = item + N_ITEMS(type, buffer); \
             item < item##_end; item++)

const Error payload_too_large = { ERROR_LIMIT_EXCEEDED, "A payload has at most 1 MiB. Put more in a blob." };

void *mailbox_message_new(const ProtobufCMessageDescriptor *type) {
        void *message = must(malloc(type->sizeof_message));

        protobuf_c_message_init(type, message);
        return message;
}

static Tenant *find_tenant(const Mailboxes *all, const char *account) {
        return INDEX_FIND(&all->tenants_by_name, account, Tenant, name);
}

Pool *mailboxes_pool(Mailboxes *all, const char *account, bool is_hook) {
        Tenant *t = find_tenant(all, account);

        if (!t) {
                t = new0(Tenant, 1);
                STRING_COPY(t->name, account);
                t->plain.account = t->hooks.account = t->name;
                TAILQ_INIT(&t->plain.mailboxes);
                TAILQ_INIT(&t->hooks.mailboxes);
                TAILQ_INSERT_TAIL(&all->tenants, t, link);
                index_add(&all->tenants_by_name, t->name);
        }
        return is_hook ? &t->hooks : &t->plain;
}

Mailbox *mailboxes_find(const Mailboxes *all, const char *account, const char *name) {
        const Tenant *t = find_tenant(all, account);

        if (!t)
                return NULL;
        return INDEX_FIND(startswith(name, HOOK_MAILBOX_PREFIX) ? &t->hooks.by_name : &t->plain.by_name,
                          name, Mailbox, name);
}

Mailbox *mailboxes_add(Mailboxes *all, const char *account, const char *name, uint64_t id,
                       const Hook *hook) {
        Mailbox *box = new0(Mailbox, 1);

        *box = (Mailbox) { .pool = mailboxes_pool(all, account, hook), .id = id, .due = USEC_INFINITY };
        STRING_COPY(box->name, name);
        index_add(&box->pool->by_name, box->name);
        TAILQ_INSERT_TAIL(&box->pool->mailboxes, box, link);
        box->pool->n_mailboxes++;
        all->totals.n_mailboxes++;

        if (hook) {
                box->hook = new0(Hook, 1);
                *box->hook = *hook;
                index_add(&all->hooks_by_id, box->hook->identity.id);
                all->totals.n_hooks++;
        }
        return box;
}

static void mailbox_free(Mailboxes *all, Mailbox *box) {
        if (box->hook) {
                index_remove(&all->hooks_by_id, box->hook->identity.id);
                all->totals.n_hooks--;
        }
        index_remove(&box->pool->by_name, box->name);
        TAILQ_REMOVE(&box->pool->mailboxes, box, link);
        box->pool->n_mailboxes--;
        all->totals.n_mailboxes--;

        free(box->hook);
        buffer_done(&box->slots);
        buffer_done(&box->receipts);
        free(box);
}

static void tenant_free(Mailboxes *all, Tenant *t) {
        TAILQ_FOREACH_SAFE(box, &t->plain.mailboxes, link)
                mailbox_free(all, box);
        TAILQ_FOREACH_SAFE(box, &t->hooks.mailboxes, link)
                mailbox_free(all, box);
        index_remove(&all->tenants_by_name, t->name);
        TAILQ_REMOVE(&all->tenants, t, link);
        free(t);
}

void mailboxes_init(Mailboxes *all, const MailboxStorage *storage, void *userdata) {
        *all = (Mailboxes) { storage, userdata };
        TAILQ_INIT(&all->tenants);
}

void mailboxes_done(Mailboxes *all) {
        TAILQ_FOREACH_SAFE(t, &all->tenants, link)
                tenant_free(all, t);
}

static size_t *quota_used(Pool *pool, const Mailbox *box) {
        return box && box->hook && hook_is_of_device(&box->hook->identity) ? &pool->n_device_bytes :
                                                                             &pool->n_bytes;
}

void mailbox_add_slot(Mailboxes *all, Mailbox *box, const Slot *slot) {
        buffer_append(&box->slots, BYTES(slot, sizeof(*slot)));
        box->due = MIN(box->due, slot->expires);
        box->n_bytes += slot->size;
        *quota_used(box->pool, box) += slot->size;
        all->totals.n_bytes += slot->size;
        all->totals.n_envelopes++;
}

void mailbox_add_receipt(Mailboxes *all, Mailbox *box, const Receipt *receipt) {
        if (N_ITEMS(Receipt, box->receipts) == RECEIPTS_PER_MAILBOX_MAX) {
                all->storage->drop_receipt(all->userdata, ITEMS(Receipt, box->receipts));
                buffer_consume(&box->receipts, sizeof(Receipt));
        }
        buffer_append(&box->receipts, BYTES(receipt, sizeof(*receipt)));
        box->due = MIN(box->due, receipt->expires);
}

static void drop_slot(Mailboxes *all, Mailbox *box, const Slot *slot) {
        all->storage->drop_envelope(all->userdata, slot);
        box->n_bytes -= slot->size;
        *quota_used(box->pool, box) -= slot->size;
        all->totals.n_bytes -= slot->size;
        all->totals.n_envelopes--;
}

void mailbox_drop(Mailboxes *all, Mailbox *box) {
        ITEM_FOREACH(Slot, slot, box->slots)
                drop_slot(all, box, slot);
        ITEM_FOREACH(Receipt, receipt, box->receipts)
                all->storage->drop_receipt(all->userdata, receipt);
        all->storage->drop_mailbox(all->userdata, box);
        mailbox_free(all, box);
}

/* Returns the mailbox, or NULL if it is gone. */
static Mailbox *drop_if_unused(Mailboxes *all, Mailbox *box) {
        if (box->hook || box->slots.size > 0 || box->receipts.size > 0)
                return box;

        mailbox_drop(all, box);
        return NULL;
}

Mailbox *mailbox_expire(Mailboxes *all, Mailbox *box, usec_t now) {
        if (!box || now < box->due)
                return box;

        _cleanup_buffer_ Buffer slots = EXCHANGE(box->slots, (Buffer) {}),
                                receipts = EXCHANGE(box->receipts, (Buffer) {});

        box->due = USEC_INFINITY;
        ITEM_FOREACH(Slot, slot, slots)
                if (slot->expires <= now) {
                        hook_count_expired(all, box, slot);
                        drop_slot(all, box, slot);
                } else {
                        buffer_append(&box->slots, BYTES(slot, sizeof(*slot)));
                        box->due = MIN(box->due, slot->expires);
                }
        ITEM_FOREACH(Receipt, receipt, receipts)
                if (receipt->expires <= now)
                        all->storage->drop_receipt(all->userdata, receipt);
                else
                        mailbox_add_receipt(all, box, receipt);
        return drop_if_unused(all, box);
}

static void expire_pool(Mailboxes *all, Pool *pool, usec_t now) {
        TAILQ_FOREACH_SAFE(box, &pool->mailboxes, link)
                (void) mailbox_expire(all, box, now);
}

static uint64_t next_seq(Mailboxes *all, usec_t now) {
        return all->last_seq = MAX(all->last_seq + 1, now);
}

Mailbox *mailbox_create(Mailboxes *all, const char *account, const char *name, const Hook *hook,
                        usec_t now) {
        Mailbox *box = mailboxes_add(all, account, name, next_seq(all, now), hook);

        all->storage->put_mailbox(all->userdata, box);
        return box;
}

static int check_name(const char *name, Error *error) {
        if (!name_is_valid(name))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A mailbox's name is " NAME_RULE ".");
        return 0;
}

/* Gives NULL for a mailbox that holds nothing. */
static int open_to_read(Mailboxes *all, const MailboxJob *job, const char *name, usec_t now, Mailbox **ret,
                        Error *error) {
        const char *id = startswith(name, HOOK_MAILBOX_PREFIX);

        if (!id && check_name(name, error) < 0)
                return -EINVAL;

        *ret = mailbox_expire(
                all, id ? hook_find_own(all, job, id) : mailboxes_find(all, job->account, name), now);
        return id && !*ret ? error_copy(error, &no_such_hook) : 0;
}

static int check_writable(const char *name, Error *error) {
        if (startswith(name, HOOK_MAILBOX_PREFIX))
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "Only its webhook appends to a hook's mailbox, and only revoking the hook "
                                 "deletes it.");
        return check_name(name, error);
}

void mark_make(Bytes text, uint8_t ret[static MARK_SIZE]) {
        memcpy(ret, sha256(text).bytes, MARK_SIZE);
}

static Marks mark_key(const char *sender, const char *key) {
        Marks marks = {};

        if (!isempty(key)) {
                _cleanup_free_ char *text = xasprintf("%s/%s", sender, key);

                mark_make(bytes_from_string(text), marks.key);
        }
        return marks;
}

static bool is_set(const uint8_t mark[static MARK_SIZE]) {
        return memcmp(mark, (uint8_t[MARK_SIZE]) {}, MARK_SIZE) != 0;
}

const Receipt *mailbox_find_receipt(const Mailbox *box, const Marks *marks) {
        bool has_key = is_set(marks->key), has_body = is_set(marks->body);

        if (box && (has_key || has_body))
                ITEM_FOREACH(const Receipt, receipt, box->receipts)
                        if ((has_key && memcmp(receipt->marks.key, marks->key, sizeof(marks->key)) == 0) ||
                            (has_body && memcmp(receipt->marks.body, marks->body, sizeof(marks->body)) == 0))
                                return receipt;
        return NULL;
}

int mailbox_make_room(Mailboxes *all, Pool *pool, const Mailbox *box, size_t size, usec_t now,
                      Error *error) {
        if (box && (N_ITEMS(Slot, box->slots) >= ENVELOPES_PER_MAILBOX_MAX ||
                    box->n_bytes + size > BYTES_PER_MAILBOX_MAX))
                return error_set(error, ERROR_MAILBOX_FULL,
                                 "A mailbox holds at most %d envelopes and %zu MiB. Its reader has to "
                                 "acknowledge some.",
                                 ENVELOPES_PER_MAILBOX_MAX, BYTES_PER_MAILBOX_MAX / MIB);

        if (*quota_used(pool, box) + size > BYTES_PER_POOL_MAX ||
            (!box && pool->n_mailboxes >= MAILBOXES_PER_POOL_MAX))
                expire_pool(all, pool, now);
        if (*quota_used(pool, box) + size > BYTES_PER_POOL_MAX)
                return error_set(
                        error, ERROR_MAILBOX_FULL,
                        "An account's mailboxes hold at most %zu MiB together. Their readers have to "
                        "acknowledge some envelopes.",
                        BYTES_PER_POOL_MAX / MIB);
        if (!box && pool->n_mailboxes >= MAILBOXES_PER_POOL_MAX)
                return error_set(
                        error, ERROR_LIMIT_EXCEEDED,
                        "An account has at most %d mailboxes. Delete one that `nfltrctl mailbox list` "
                        "shows.",
                        MAILBOXES_PER_POOL_MAX);
        return 0;
}

int mailboxes_check_member(Mailboxes *all, const char *account, const char *machine, Error *error) {
        if (!all->storage->is_member(all->userdata, account, machine))
                return error_set(error, ERROR_UNAUTHENTICATED, "The key has been revoked.");
        return 0;
}

uint64_t mailbox_enqueue(Mailboxes *all, Mailbox *box, Mailbox__Envelope *envelope, const Marks *marks,
                         usec_t ttl, usec_t now) {
        envelope->seq = next_seq(all, now);
        envelope->received_unix_usec = now;
        envelope->expires_unix_usec = now + ttl;
        all->storage->put_envelope(all->userdata, box, envelope);
        mailbox_add_slot(all, box, &(Slot) { envelope->seq, now + ttl, (uint32_t) envelope->payload.len });

        if (is_set(marks->key) || is_set(marks->body)) {
                Receipt receipt = { envelope->seq, now + RECEIPT_TTL, *marks };

                all->storage->put_receipt(all->userdata, box, &receipt);
                mailbox_add_receipt(all, box, &receipt);
        }
        return envelope->seq;
}

int mailbox_answer_append(MailboxJob *job, uint64_t seq, bool is_duplicate) {
        Mailbox__AppendResponse *response = job->response =
                mailbox_message_new(&mailbox__append_response__descriptor);

        response->seq = seq;
        response->duplicate = is_duplicate;
        return 0;
}

static int check_append(const Mailbox__AppendRequest *request, Error *error) {
        if (request->payload.len > PAYLOAD_SIZE_MAX)
                return error_copy(error, &payload_too_large);
        if (request->ttl_seconds * USEC_PER_SEC > ENVELOPE_TTL_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "An envelope lives for at most 7 days.");
        if (strlen(request->idempotency_key) > IDEMPOTENCY_KEY_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "An idempotency key has at most %d bytes.",
                                 IDEMPOTENCY_KEY_SIZE_MAX);
        return 0;
}

static Mailbox *find_own_to_device(const Mailboxes *all, const MailboxJob *job, const char *name) {
        const char *id = startswith(name, HOOK_MAILBOX_PREFIX);
        Mailbox *box = id && job->may_append_to_hook ? hook_find_own(all, job, id) : NULL;

        return box && hook_is_to_device(&box->hook->identity) ? box : NULL;
}

static void drop_oldest_for(Mailboxes *all, Mailbox *box, size_t size) {
        while (N_ITEMS(Slot, box->slots) >= TO_DEVICE_ENVELOPES_MAX ||
               box->n_bytes + size > BYTES_PER_MAILBOX_MAX) {
                box->acked = ITEMS(Slot, box->slots)->seq;
                drop_slot(all, box, ITEMS(Slot, box->slots));
                buffer_consume(&box->slots, sizeof(Slot));
                all->storage->put_mailbox(all->userdata, box);
        }
}

static int append(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        const Mailbox__AppendRequest *request = job->request;
        Mailbox__Envelope envelope = MAILBOX__ENVELOPE__INIT;

        Mailbox *to_device = find_own_to_device(all, job, request->mailbox);

        if (check_append(request, error) < 0 || (!to_device && check_writable(request->mailbox, error) < 0))
                return -EINVAL;

        Mailbox *box = mailbox_expire(all, mailboxes_find(all, job->account, request->mailbox), now);
        Marks marks = mark_key(job->machine, request->idempotency_key);
        const Receipt *first = mailbox_find_receipt(box, &marks);

        if (first)
                return mailbox_answer_append(job, first->seq, true);
        if (to_device)
                drop_oldest_for(all, to_device, request->payload.len);
        if ((!box && mailboxes_check_member(all, job->account, "", error) < 0) ||
            mailbox_make_room(all, mailboxes_pool(all, job->account, to_device), box, request->payload.len,
                              now, error) < 0)
                return -EINVAL;
        if (!box)
                box = mailbox_create(all, job->account, request->mailbox, NULL, now);

        usec_t ttl = request->ttl_seconds > 0 ? request->ttl_seconds * USEC_PER_SEC : ENVELOPE_TTL_MAX;

        envelope.sender = job->machine;
        envelope.payload = request->payload;
        return mailbox_answer_append(job, mailbox_enqueue(all, box, &envelope, &marks, ttl, now), false);
}

static int pull(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        const Mailbox__PullRequest *request = job->request;
        size_t n_max = MIN(request->max_envelopes ?: UINT32_MAX, PULL_ENVELOPES_MAX),
               size_max = MIN(request->max_bytes ?: UINT32_MAX, PULL_BYTES_MAX), size = 0;
        Mailbox *box;

        if (open_to_read(all, job, request->mailbox, now, &box, error) < 0)
                return -EINVAL;

        Mailbox__PullResponse *response = job->response =
                mailbox_message_new(&mailbox__pull_response__descriptor);
        if (!box)
                return 0;

        response->envelopes = new0(Mailbox__Envelope *, n_max);
        ITEM_FOREACH(Slot, slot, box->slots) {
                if (slot->seq <= request->after_seq)
                        continue;
                if (response->n_envelopes == n_max || (size > 0 && size + slot->size > size_max))
                        break;

                _cleanup_proto_ Mailbox__Envelope *envelope =
                        all->storage->get_envelope(all->userdata, slot->seq);
                if (!envelope)
                        break;

                if (box->hook && slot == ITEMS(Slot, box->slots))
                        envelope->dropped_before += box->hook->n_expired;

                size += mailbox__envelope__get_packed_size(envelope) + ENVELOPE_OVERHEAD;
                if (size > size_max && response->n_envelopes > 0)
                        break;

                slot->delivery_count += slot->delivery_count < UINT32_MAX;
                all->storage->put_delivery_count(all->userdata, slot);
                envelope->delivery_count = slot->delivery_count;
                response->envelopes[response->n_envelopes++] = TAKE_PTR(envelope);
        }
        return 0;
}

static int ack(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        const Mailbox__AckRequest *request = job->request;
        Mailbox *box;

        if (open_to_read(all, job, request->mailbox, now, &box, error) < 0)
                return -EINVAL;

        Mailbox__AckResponse *response = job->response =
                mailbox_message_new(&mailbox__ack_response__descriptor);
        if (!box)
                return 0;

        ITEM_FOREACH(Slot, slot, box->slots) {
                if (slot->seq > request->through_seq)
                        break;
                drop_slot(all, box, slot);
                box->acked = slot->seq;
                response->removed++;
        }
        buffer_consume(&box->slots, response->removed * sizeof(Slot));
        if (response->removed > 0 && box->hook && EXCHANGE(box->hook->n_expired, 0) > 0)
                all->storage->put_hook(all->userdata, box);
        if (response->removed > 0 && drop_if_unused(all, box))
                all->storage->put_mailbox(all->userdata, box);
        return 0;
}

static int delete_mailbox(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        const char *name = ((const Mailbox__DeleteRequest *) job->request)->mailbox;

        if (check_writable(name, error) < 0)
                return -EINVAL;

        Mailbox *box = mailboxes_find(all, job->account, name);
        if (box)
                mailbox_drop(all, box);
        return 0;
}

static int list(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        Mailbox__ListResponse *response = job->response =
                mailbox_message_new(&mailbox__list_response__descriptor);
        Pool *pool = mailboxes_pool(all, job->account, false);
        const Mailbox *box;

        expire_pool(all, pool, now);
        response->mailboxes = new0(Mailbox__Summary *, pool->n_mailboxes);
        TAILQ_FOREACH(box, &pool->mailboxes, link) {
                Mailbox__Summary *summary = mailbox_message_new(&mailbox__summary__descriptor);

                summary->mailbox = xstrdup(box->name);
                summary->envelopes = (uint32_t) N_ITEMS(Slot, box->slots);
                summary->bytes = box->n_bytes;
                response->mailboxes[response->n_mailboxes++] = summary;
        }
        return 0;
}

static int sweep(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        Tenant *t;

        TAILQ_FOREACH(t, &all->tenants, link) {
                expire_pool(all, &t->plain, now);
                expire_pool(all, &t->hooks, now);
        }
        return 0;
}

int mailboxes_serve(Mailboxes *all, MailboxJob *job, usec_t now, Error *error) {
        static int (*const operations[])(Mailboxes *, MailboxJob *, usec_t, Error *) = {
                [MAILBOX_APPEND] = append,
                [MAILBOX_PULL] = pull,
                [MAILBOX_ACK] = ack,
                [MAILBOX_DELETE] = delete_mailbox,
                [MAILBOX_LIST] = list,
                [MAILBOX_CREATE_HOOK] = hook_create,
                [MAILBOX_REVOKE_HOOK] = hook_revoke,
                [MAILBOX_LIST_HOOKS] = hook_list,
                [MAILBOX_POST] = hook_post,
                [MAILBOX_SWEEP] = sweep,
        };

        job->response = proto_free(job->response);
        return operations[job->operation](all, job, now, error);
}

void mailboxes_forget(Mailboxes *all, const char *account, const char *machine) {
        Tenant *t = find_tenant(all, account);

        if (!t)
                return;

        TAILQ_FOREACH_SAFE(box, &t->hooks.mailboxes, link)
                if (isempty(machine) || streq(box->hook->identity.machine, machine))
                        mailbox_drop(all, box);
        if (!isempty(machine))
                return;

        TAILQ_FOREACH_SAFE(box, &t->plain.mailboxes, link)
                mailbox_drop(all, box);
        tenant_free(all, t);
}

void mailboxes_visit_hooks(const Mailboxes *all, HookVisitor visit, void *userdata) {
        const Mailbox *box;
        const Tenant *t;

        TAILQ_FOREACH(t, &all->tenants, link)
                TAILQ_FOREACH(box, &t->hooks.mailboxes, link)
                        visit(&box->hook->identity, userdata);
}

size_t mailbox_job_size(const MailboxJob *job) {
        if (job->operation == MAILBOX_APPEND || (job->operation == MAILBOX_POST && job->request))
                return protobuf_c_message_get_packed_size(job->request);
        if (job->operation == MAILBOX_PULL && job->response)
                return protobuf_c_message_get_packed_size(job->response);
        return 0;
}

bool mailbox_job_is_for_hook(const MailboxJob *job) {
        switch (job->operation) {
        case MAILBOX_APPEND:
                return job->may_append_to_hook &&
                       startswith(((const Mailbox__AppendRequest *) job->request)->mailbox,
                                  HOOK_MAILBOX_PREFIX);
        case MAILBOX_PULL:
                return startswith(((const Mailbox__PullRequest *) job->request)->mailbox,
                                  HOOK_MAILBOX_PREFIX);
        case MAILBOX_ACK:
                return startswith(((const Mailbox__AckRequest *) job->request)->mailbox,
                                  HOOK_MAILBOX_PREFIX);
        case MAILBOX_CREATE_HOOK:
        case MAILBOX_REVOKE_HOOK:
        case MAILBOX_LIST_HOOKS:
        case MAILBOX_POST:
                return true;
        default:
                return false;
        }
}

bool mailbox_job_needs_room(const MailboxJob *job) {
        return job->operation == MAILBOX_APPEND || job->operation == MAILBOX_POST ||
               job->operation == MAILBOX_CREATE_HOOK;
}
