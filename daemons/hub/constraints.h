#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/names.h"
#include "base/repository.h"
#include "channel.pb-c.h"

/* Zero is no limit. */
typedef struct Budget {
        uint64_t max_tokens;
        double max_usd;
} Budget;

int budget_verify(Budget budget, Error *error);

/* Where and how an agent runs. Strings point into @json, and are NULL if not given. */
typedef struct Constraints {
        Json *json;
        char machine[NAME_SIZE];
        bool is_pin_soft;
        Json *labels, *output_validation;
        const char *model, *effort, *approval;
        usec_t timeout;
        Budget budget;

        /* A URL or, with a commit and a local id, the name of a local repository. */
        const char *repo, *ref, *commit, *local_id;
        /* Its canonical name. Owned. */
        char *repository;
        bool is_shared, mutates;
} Constraints;

/* @json has passed schema_check(), or is NULL. */
int constraints_init(Constraints *c, Json *json, Error *error);
void constraints_done(Constraints *c);

/* The harness that would run the agent, or NULL. */
const char *constraints_flavor(const Constraints *c, const Channel__Offer *offer);
/* If the node does not fit and @why is not NULL, appends the reason to it. */
bool constraints_fit(const Constraints *c, const char *machine, const Channel__Offer *offer, Buffer *why);
/* The same, leaving out the harness and the workspace. */
bool constraints_fit_machine(const Constraints *c, const char *machine, const Channel__Offer *offer,
                             Buffer *why);
