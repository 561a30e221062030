#pragma once

#include "base/node-config.h"
#include "net/crypto.h"

/* What the files that node.conf names say of agents' tools. */
typedef struct Policy {
        /* The text of ToolPolicyFile=, or NULL. */
        char *rules;
        /* ApprovalPublicKey=. The owner's key is not known before the node has joined. */
        Key *approvers;
        size_t n_approvers;
        bool owner_approves;
} Policy;

/* Logs what the policy leaves open. It replaces *@ret, or fails and leaves that alone. */
int policy_load(const NodeConfig *config, Policy *ret, Error *error);
void policy_done(Policy *policy);
