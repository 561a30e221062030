#pragma once

#include "relay/mailbox-tables.h"

/* The rules of mailboxes on a database in memory. The accounts a and b each have the machines x and y. */
typedef struct MailboxRig {
        Database *db;
        MailboxTables tables;
        usec_t now;
        MailboxJob job;
} MailboxRig;

void mailbox_rig_init(MailboxRig *rig);
void mailbox_rig_done(MailboxRig *rig);
/* Runs a job, and leaves its response in rig->job. @caller is an account and a machine, such as "ax". */
ErrorCode mailbox_rig_serve(MailboxRig *rig, const char *caller, MailboxJob job);
void mailbox_rig_commit(MailboxRig *rig, Collection collection);
/* What is not committed is lost. */
void mailbox_rig_restart(MailboxRig *rig);
uint64_t mailbox_rig_count(MailboxRig *rig, const char *sql);
