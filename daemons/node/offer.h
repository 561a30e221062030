#pragma once

#include "base/node-config.h"
#include "channel.pb-c.h"
#include "launcher.pb-c.h"
#include "node/policy.h"

/* What the node can do follows from these alone. No hub has a say in it. */
typedef struct Abilities {
        NodeConfig config;
        /* NULL until the launcher has answered. */
        Launcher__Reply *probe;
        /* How many reloads the launcher has yet to confirm. */
        unsigned n_reloads;
        /* From `nfltrctl node login`, or NULL. */
        char *credential;
        /* Of Workspace=: its canonical name, or why it is no use. NULL until nfltr-git has looked. */
        char *checkout, *checkout_problem;
        /* While there is a problem, the policy is empty: nobody approves, and Claude Code does not run. */
        Policy policy;
        char *policy_problem;
} Abilities;

/* Free it with proto_free(). */
Channel__Offer *abilities_offer(const Abilities *a);
/* Fills in what the operator decides about a job. It points into @a, and @flavor is one that is on offer. */
void abilities_configure_job(const Abilities *a, const char *flavor, Worker__Job *job);
void abilities_done(Abilities *a);
