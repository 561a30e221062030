#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/index.h"
#include "mailbox.pb-c.h"
#include "relay/webhook.h"

/* The rules of mailboxes, and of the hooks that have one. No I/O: a job and the time go in, and writes and
 * an answer come out. The answer holds only once the writes are synced; if they are lost, load all anew.
 * Memory has a few words for each envelope and key, and payloads stay in the storage.
 *
 * A seq is the time in microseconds, or one more than the last if that is higher. So it goes on rising in a
 * mailbox that has been forgotten, on a relay that has been restored, and on a new one. */

#define PAYLOAD_SIZE_MAX MIB
#define ENVELOPES_PER_MAILBOX_MAX 500
#define BYTES_PER_MAILBOX_MAX (8 * MIB)
#define BYTES_PER_POOL_MAX (64 * MIB)
#define MAILBOXES_PER_POOL_MAX 256
#define ENVELOPE_TTL_MAX (7 * USEC_PER_DAY)
#define RECEIPTS_PER_MAILBOX_MAX 1000
#define RECEIPT_TTL USEC_PER_DAY
#define IDEMPOTENCY_KEY_SIZE_MAX 256
#define PULL_ENVELOPES_MAX 100
#define PULL_BYTES_MAX (2 * MIB)
#define PULL_WAIT_MAX (25 * USEC_PER_SEC)
/* A device's mail is of no use later than this. */
#define FROM_DEVICE_TTL (2 * USEC_PER_MINUTE)
#define TO_DEVICE_ENVELOPES_MAX 16

/* No valid name has a colon. */
#define HOOK_MAILBOX_PREFIX "hook:"

typedef struct MailboxName {
        char text[NAME_SIZE];
} MailboxName;

MailboxName hook_mailbox_name(const char *id);

/* What memory has of an envelope. */
typedef struct Slot {
        uint64_t seq;
        usec_t expires;
        uint32_t size, delivery_count;
} Slot;

#define MARK_SIZE 16

/* Truncated hashes by which a repeat is known: either suffices. One that is all zero matches nothing. */
typedef struct Marks {
        uint8_t key[MARK_SIZE], body[MARK_SIZE];
} Marks;

typedef struct Receipt {
        uint64_t seq;
        usec_t expires;
        Marks marks;
} Receipt;

typedef struct Hook {
        HookIdentity identity;
        usec_t created;
        PostTally tally;
        /* The next envelope's dropped_before. */
        uint64_t n_untold;
        /* What has expired since the last acknowledgement, and what that told of. The oldest envelope tells
         * it. */
        uint64_t n_expired;
} Hook;

typedef struct Pool Pool;

/* It exists while it has an envelope, a receipt or a hook. */
typedef struct Mailbox {
        char name[NAME_SIZE];
        Pool *pool;
        /* The id is never used again. No envelope up to @acked is left. */
        uint64_t id, acked;
        Hook *hook;
        /* Arrays of Slot and of Receipt, by seq. */
        Buffer slots, receipts;
        size_t n_bytes;
        /* Nothing expires before this. */
        usec_t due;
        TAILQ_ENTRY(Mailbox) link;
} Mailbox;

/* What shares a quota. An account's hooks have a pool of their own, so that no node can crowd them out. */
struct Pool {
        const char *account;
        size_t n_mailboxes;
        /* Devices have as much again, so that a webhook and a device cannot crowd each other out. */
        size_t n_bytes, n_device_bytes;
        Index by_name;
        TAILQ_HEAD(, Mailbox) mailboxes;
};

typedef struct MailboxStorage {
        /* A job may have queued behind the removal of its account. An empty @machine is any. */
        bool (*is_member)(void *userdata, const char *account, const char *machine);
        /* Returns the envelope for proto_free(), without its delivery_count, or NULL. */
        Mailbox__Envelope *(*get_envelope)(void *userdata, uint64_t seq);

        void (*put_mailbox)(void *userdata, const Mailbox *mailbox);
        void (*put_hook)(void *userdata, const Mailbox *mailbox);
        void (*put_envelope)(void *userdata, const Mailbox *mailbox, const Mailbox__Envelope *envelope);
        void (*put_delivery_count)(void *userdata, const Slot *slot);
        void (*put_receipt)(void *userdata, const Mailbox *mailbox, const Receipt *receipt);
        void (*drop_mailbox)(void *userdata, const Mailbox *mailbox);
        /* These two may be put off: the clock and the other writes tell that the row is dead. */
        void (*drop_envelope)(void *userdata, const Slot *slot);
        void (*drop_receipt)(void *userdata, const Receipt *receipt);
} MailboxStorage;

typedef struct MailboxTotals {
        size_t n_mailboxes, n_hooks, n_envelopes, n_bytes;
} MailboxTotals;

typedef struct Mailboxes {
        const MailboxStorage *storage;
        void *userdata;
        TAILQ_HEAD(, Tenant) tenants;
        Index tenants_by_name, hooks_by_id;
        /* It must outlast the rows that show it. */
        uint64_t last_seq;
        MailboxTotals totals;
} Mailboxes;

/* The first are the methods of mailbox.proto, with their requests and responses. */
typedef enum MailboxOperation {
        MAILBOX_APPEND,
        MAILBOX_PULL,
        MAILBOX_ACK,
        MAILBOX_DELETE,
        MAILBOX_LIST,
        MAILBOX_CREATE_HOOK,
        MAILBOX_REVOKE_HOOK,
        MAILBOX_LIST_HOOKS,
        /* Adds the tally to the hook's. Then, if there is a request, stores that Envelope as Append would.
         */
        MAILBOX_POST,
        /* Drops what has expired, in every account. */
        MAILBOX_SWEEP,
} MailboxOperation;

typedef struct MailboxJob {
        MailboxOperation operation;
        char account[NAME_SIZE], machine[NAME_SIZE];
        void *request;
        /* Set on success, for proto_free(), unless the method has none. A Hook comes without its url. */
        void *response;
        /* Not for a hub's deputy, which has the same name, nor on a stream, which must stay in one queue. */
        bool may_append_to_hook;

        /* Only for MAILBOX_POST. */
        char hook_id[RANDOM_ID_SIZE];
        PostTally tally;
        /* The SHA-256 of the delivery id as it was sent, or zero. */
        Key delivery;
} MailboxJob;

/* The payloads that it brings or has fetched. */
size_t mailbox_job_size(const MailboxJob *job);
bool mailbox_job_is_for_hook(const MailboxJob *job);
/* Whether it is of no use to try it on a full disk. */
bool mailbox_job_needs_room(const MailboxJob *job);

void mailboxes_init(Mailboxes *all, const MailboxStorage *storage, void *userdata);
void mailboxes_done(Mailboxes *all);

/* A pull never waits: whoever wants to, tries again after the next envelope. A refusal may write too. */
int mailboxes_serve(Mailboxes *all, MailboxJob *job, usec_t now, Error *error);
/* Drops a machine's hooks or, for an empty @machine, all that the account has. */
void mailboxes_forget(Mailboxes *all, const char *account, const char *machine);

/* For loading. These take slots and receipts in the order of their seq. */
Mailbox *mailboxes_add(Mailboxes *all, const char *account, const char *name, uint64_t id, const Hook *hook);
Mailbox *mailboxes_find(const Mailboxes *all, const char *account, const char *name);
void mailbox_add_slot(Mailboxes *all, Mailbox *mailbox, const Slot *slot);
void mailbox_add_receipt(Mailboxes *all, Mailbox *mailbox, const Receipt *receipt);
void mailboxes_visit_hooks(const Mailboxes *all, HookVisitor visit, void *userdata);

extern const Error no_such_hook, payload_too_large;
