#pragma once

#include <sys/types.h>

#include "base/layout.h"
#include "base/node-config.h"

/* Who agents run as. It is never root. */
typedef struct Account {
        /* Whether the launcher is root and changes to this account; otherwise it is the launcher's own. */
        bool foreign;
        char *name, *group_name;
        uid_t uid;
        gid_t gid;
        gid_t *groups;
        size_t n_groups;
} Account;

/* Asks NSS. Call account_done() after a failure too. */
int account_init(Account *account, const NodeConfig *config, Scope scope, Error *error);
void account_done(Account *account);

/* In a new user namespace: makes the account its only user, under the same number. */
int account_map(const Account *account);
/* Becomes the account for good, with no capability and no way to gain one. */
int account_assume(const Account *account, Error *error);
