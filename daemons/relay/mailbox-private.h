#pragma once

#include "relay/mailbox.h"

/* For a response, which proto_free() frees. */
void *mailbox_message_new(const ProtobufCMessageDescriptor *type);
int mailbox_answer_append(MailboxJob *job, uint64_t seq, bool is_duplicate);

/* mailbox.c */
Pool *mailboxes_pool(Mailboxes *all, const char *account, bool is_hook);
int mailboxes_check_member(Mailboxes *all, const char *account, const char *machine, Error *error);
/* @hook may be NULL. */
Mailbox *mailbox_create(Mailboxes *all, const char *account, const char *name, const Hook *hook, usec_t now);
void mailbox_drop(Mailboxes *all, Mailbox *box);
/* Returns the mailbox, or NULL if it is gone. It takes NULL too. */
Mailbox *mailbox_expire(Mailboxes *all, Mailbox *box, usec_t now);

void mark_make(Bytes text, uint8_t ret[static MARK_SIZE]);
const Receipt *mailbox_find_receipt(const Mailbox *box, const Marks *marks);
/* @box is NULL if it is yet to be made. Otherwise it has been through mailbox_expire(), and so will stay. */
int mailbox_make_room(Mailboxes *all, Pool *pool, const Mailbox *box, size_t size, usec_t now, Error *error);
/* Returns its seq. */
uint64_t mailbox_enqueue(Mailboxes *all, Mailbox *box, Mailbox__Envelope *envelope, const Marks *marks,
                         usec_t ttl, usec_t now);

/* mailbox-hooks.c. Gives NULL unless the hook is that of the job's machine. */
Mailbox *hook_find_own(const Mailboxes *all, const MailboxJob *job, const char *id);
/* @slot has expired, and is about to be dropped. */
void hook_count_expired(Mailboxes *all, Mailbox *box, const Slot *slot);

typedef int MailboxRule(Mailboxes *all, MailboxJob *job, usec_t now, Error *error);
MailboxRule hook_create, hook_revoke, hook_list, hook_post;
