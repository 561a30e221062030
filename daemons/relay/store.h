#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "net/certificate.h"
#include "relay/mailbox.h"

/* Accounts, invitations, machines and mailboxes. Every job runs on the store's own thread, so a sync never
 * delays routing. Accounts take turns there. Mailbox jobs that are ready together share one commit. */
typedef struct Store Store;

typedef enum StoreOperation {
        /* Takes all but key_hash. Replaces an invitation to the same name that has not been redeemed. */
        STORE_INVITE,
        /* Takes ticket_hash, key_hash, and the name that an owner wants. Gives account, name and role.
         * It queues with the account that it is given, or else with strangers. */
        STORE_REDEEM,
        /* Takes account, ticket_hash and ttl. Redeeming that ticket gives the account, and no role. */
        STORE_SHARE,
        /* Takes account, name, role, key_hash and may_replace. Gives the stamp. */
        STORE_ADMIT,
        /* Takes account. */
        STORE_REMOVE_ACCOUNT,
        /* Takes account and name. */
        STORE_REVOKE,
        /* Takes account, key_hash and stamp. */
        STORE_STAMP,
        /* Takes account, key_hash and deputy_hash. */
        STORE_DEPUTIZE,
        /* Takes backup, and fills it. */
        STORE_BACKUP,
        /* Takes account and mail. These keep their order only among an account's hooks, and among its other
         * mailboxes. */
        STORE_MAIL,
} StoreOperation;

typedef struct StoreJob StoreJob;
struct StoreJob {
        StoreOperation operation;
        char account[NAME_SIZE], name[NAME_SIZE];
        Role role;
        Key ticket_hash, key_hash, deputy_hash;
        usec_t ttl;
        bool may_replace;
        struct Backup *backup;
        MailboxJob *mail;
        char stamp[RANDOM_ID_SIZE];

        /* Called on the loop, for each account in the order of submission. The job is freed next. */
        void (*on_done)(const StoreJob *job, const Error *error);
        void *userdata;
        /* Only for on_done: the session that asked. */
        uint64_t session_id;
};

typedef void (*MachineVisitor)(const char *account, const char *name, Role role, const Key *key_hash,
                               const char *stamp, const Key *deputy_hash, void *userdata);

/* Calls @visit for every machine before it returns. A machine without a deputy has NULL. */
int store_open(sd_event *event, const char *directory, MachineVisitor visit, void *userdata, Store **ret,
               Error *error);
/* Finishes the jobs that are pending. */
Store *store_free(Store *store);

int store_submit(Store *store, const StoreJob *job, Error *error);
bool store_is_idle(const Store *store);
/* Only before the first job. */
void store_visit_hooks(const Store *store, HookVisitor visit, void *userdata);
MailboxTotals store_mailbox_totals(Store *store);
