#pragma once

#include "node/manager.h"

/* Checks what approvers have signed. */

/* Before the ledger is loaded, which commits. */
void approvals_start(Manager *m);

/* Both succeed for a dispatch with no grant, and fail with ERROR_APPROVAL_REFUSED. The grant is spent by the
 * next commit, which must be the one that accepts the turn. */
int approvals_check_grant(Manager *m, const Channel__Dispatch *dispatch, bool is_new_agent, Error *error);
int approvals_spend_grant(Manager *m, const Channel__Dispatch *dispatch, Error *error);

bool approvals_check_call(const Manager *m, const char *turn_id, const Worker__Ask *ask, Bytes signature);
