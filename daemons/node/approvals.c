/* The ledger holds every spent grant that expires after its horizon, and takes none that expires sooner. So
 * forgetting a grant never revives it, whatever the clock does. */

#include "node/approvals.h"
#include "base/log.h"
#include "net/grant.h"

/* How far an approver's clock may be ahead of ours. */
#define CLOCK_SLACK (5 * USEC_PER_MINUTE)

#define refuse(error, ...) error_set(error, ERROR_APPROVAL_REFUSED, __VA_ARGS__)

static usec_t latest_expiry(usec_t now) {
        return now + GRANT_TTL_MAX + CLOCK_SLACK;
}

void approvals_start(Manager *m) {
        bool is_unset = false, is_blank = false;

        DB_FOREACH(row, m->db,
                   "SELECT grant_horizon IS NULL, NOT EXISTS (SELECT 1 FROM turns) FROM ledger") {
                is_unset = row_int(&row, 0);
                is_blank = row_int(&row, 1);
        }

        /* A new ledger on a machine that has joined before replaces one that may have spent any grant so
         * far. */
        bool is_replacement = is_blank && member_identity(&m->member);

        if (is_unset)
                DB_WRITE(m->db, "UPDATE ledger SET grant_horizon = ?",
                         DB_INT(is_replacement ? latest_expiry(clock_now(CLOCK_REALTIME)) : 0));
}

/* Gives the approvers one after another, with NULL for one that does not count. The owner is the last. */
static const Key *approver(const Manager *m, size_t i) {
        const Policy *policy = &m->abilities.policy;
        const Identity *identity = member_identity(&m->member);

        if (i == policy->n_approvers)
                return policy->owner_approves ? &identity->fleet_key : NULL;
        /* It may be the machine key of a hub. */
        return identity_is_revoked(identity, &policy->approvers[i]) ? NULL : &policy->approvers[i];
}

static bool is_authentic(const Manager *m, const Grant *grant) {
        for (size_t i = 0; i <= m->abilities.policy.n_approvers; i++) {
                const Key *key = approver(m, i);

                if (key && grant_is_signed_by(grant, &member_identity(&m->member)->fleet_key, key))
                        return true;
        }
        return false;
}

bool approvals_check_call(const Manager *m, const char *turn_id, const Worker__Ask *ask, Bytes signature) {
        const Identity *identity = member_identity(&m->member);
        PausedCall call = {
                identity->fleet_key, identity->self.name, turn_id, ask->id, ask->tool, ask->input
        };

        for (size_t i = 0; i <= m->abilities.policy.n_approvers; i++) {
                const Key *key = approver(m, i);

                if (key && verdict_is_signed_by(&call, signature, key))
                        return true;
        }
        return false;
}

static int check_unspent(Manager *m, const Grant *grant, Error *error) {
        DB_FOREACH(row, m->db, "SELECT 1 FROM spent_grants WHERE id = ?", DB_TEXT(grant->id))
                return refuse(error, "The grant has been spent. Ask for a new one.");
        DB_FOREACH(row, m->db, "SELECT 1 FROM ledger WHERE grant_horizon >= ?", DB_INT(grant->expires))
                return refuse(error,
                              "The grant may have been spent: the node has lost its ledger, or its clock "
                              "went back. Wait five minutes, then use `nfltrctl grant --ttl 24h`.");
        return 0;
}

static int check_grant(Manager *m, const Channel__Dispatch *dispatch, usec_t now, Grant *grant,
                       Error *error) {
        if (grant_parse(dispatch->grant, grant, error) < 0 ||
            grant_check(grant, member_identity(&m->member)->self.name, proto_bytes(dispatch->task->prompt),
                        now, error) < 0)
                return -EPERM;
        if (!is_authentic(m, grant))
                return refuse(error, "The grant is not signed by a key that the node trusts. Its operator "
                                     "names those with --approval-public-key.");
        if (grant->expires > latest_expiry(now))
                return refuse(error,
                              "The grant lasts more than 24 hours by the node's clock. Check both clocks.");
        return check_unspent(m, grant, error);
}

int approvals_check_grant(Manager *m, const Channel__Dispatch *dispatch, bool is_new_agent, Error *error) {
        Grant grant;

        if (isempty(dispatch->grant))
                return 0;
        /* The model would also read words that the owner has not seen. */
        if (!is_new_agent || dispatch->task->input)
                return refuse(error,
                              "A grant is for the first turn of an agent, with no input beside the prompt.");
        return check_grant(m, dispatch, clock_now(CLOCK_REALTIME), &grant, error);
}

int approvals_spend_grant(Manager *m, const Channel__Dispatch *dispatch, Error *error) {
        usec_t now = clock_now(CLOCK_REALTIME);
        Grant grant;

        if (isempty(dispatch->grant))
                return 0;
        /* Again, because a fetch takes time, in which another turn may have brought the same grant. */
        if (check_grant(m, dispatch, now, &grant, error) < 0)
                return -EPERM;

        DB_WRITE(m->db,
                 "UPDATE ledger SET grant_horizon = max(grant_horizon,"
                 "  (SELECT coalesce(max(expires), 0) FROM spent_grants WHERE expires <= ?))",
                 DB_INT(now));
        DB_WRITE(m->db, "DELETE FROM spent_grants WHERE expires <= ?", DB_INT(now));
        DB_WRITE(m->db, "INSERT INTO spent_grants VALUES (?, ?)", DB_TEXT(grant.id), DB_INT(grant.expires));
        log_agent(dispatch->turn->agent_id, "Spending the grant %s.", grant.id);
        return 0;
}
