#include "hub/constraints.h"

#define MISFIT(why, ...) ((why) ? (buffer_printf(why, __VA_ARGS__), false) : false)

static int refuse_zero(Json *object, const char *key, Error *error) {
        if (json_get(object, key) && json_get_double(object, key) == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s must be more than 0. Leave it out for no limit.", key);
        return 0;
}

int constraints_init(Constraints *c, Json *json, Error *error) {
        const char *machine = json_get_string(json, "machine");
        Json *budget = json_get(json, "budget");

        *c = (Constraints){
                .json = json ? json_object_get(json) : json_new_object(),
                .labels = json_get(json, "labels"),
                .model = json_get_string(json, "model"),
                .effort = json_get_string(json, "effort"),
                .timeout = json_get_unsigned(json, "timeout_ms") * USEC_PER_MSEC,
                .max_tokens = json_get_unsigned(budget, "max_tokens"),
                .max_usd = json_get_double(budget, "max_usd"),
        };

        if (!isempty(machine) && name_normalize(machine, c->machine) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A machine's name is " NAME_RULE ".");
        if (refuse_zero(json, "timeout_ms", error) < 0 || refuse_zero(budget, "max_tokens", error) < 0 ||
            refuse_zero(budget, "max_usd", error) < 0)
                return -EINVAL;
        if (c->max_usd > 0 && c->max_tokens == 0)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "budget.max_usd needs budget.max_tokens, since a turn's cost can go unreported.");
        return 0;
}

void constraints_done(Constraints *c) {
        json_object_put(c->json);
        *c = (Constraints){};
}

/* Without a flavor it is the node's first even if that one is broken: a brief must not end up as a script.
 */
static const Channel__Flavor *find_flavor(const Constraints *c, const Channel__Offer *offer) {
        const char *wanted = json_get_string(c->labels, "flavor");

        for (size_t i = 0; i < offer->n_flavors; i++)
                if (!wanted || streq(offer->flavors[i]->name, wanted))
                        return offer->flavors[i];
        return NULL;
}

const char *constraints_flavor(const Constraints *c, const Channel__Offer *offer) {
        const Channel__Flavor *flavor = find_flavor(c, offer);

        return flavor ? flavor->name : NULL;
}

static bool has_label(const Channel__Offer *offer, const char *key, const char *value) {
        for (size_t i = 0; i < offer->n_labels; i++)
                if (streq(offer->labels[i]->key, key))
                        return streq(offer->labels[i]->value, value);
        return false;
}

bool constraints_fit(const Constraints *c, const char *machine, const Channel__Offer *offer, Buffer *why) {
        if (!isempty(c->machine) && !streq(c->machine, machine))
                return MISFIT(why, "it is not %s", c->machine);

        if (c->labels) {
                json_object_object_foreach(c->labels, key, value)
                        if (!streq(key, "flavor") && !has_label(offer, key, json_object_get_string(value)))
                                return MISFIT(why, "it lacks the label %s=%s", key,
                                              json_object_get_string(value));
        }

        const Channel__Flavor *flavor = find_flavor(c, offer);
        if (!flavor)
                return MISFIT(why, "it has no harness %s", strempty(json_get_string(c->labels, "flavor")));
        if (!isempty(flavor->problem))
                return MISFIT(why, "it cannot run %s: %s", flavor->name, flavor->problem);
        return true;
}
