#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/names.h"
#include "channel.pb-c.h"

/* Where and how an agent runs. Strings point into @json, and are NULL if not given. */
typedef struct Constraints {
        Json *json;
        char machine[NAME_SIZE];
        Json *labels;
        const char *model, *effort;
        usec_t timeout;
        uint64_t max_tokens;
        double max_usd;
} Constraints;

/* @json has passed schema_check(), or is NULL. */
int constraints_init(Constraints *c, Json *json, Error *error);
void constraints_done(Constraints *c);

/* The harness that would run the agent, or NULL. */
const char *constraints_flavor(const Constraints *c, const Channel__Offer *offer);
/* If the node does not fit and @why is not NULL, appends the reason to it. */
bool constraints_fit(const Constraints *c, const char *machine, const Channel__Offer *offer, Buffer *why);
