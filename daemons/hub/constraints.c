#include "hub/constraints.h"
#include "net/grant.h"

#define MISFIT(why, ...) ((why) ? (buffer_printf(why, __VA_ARGS__), false) : false)

static int refuse_zero(Json *object, const char *key, Error *error) {
        if (json_get(object, key) && json_get_double(object, key) == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s must be more than 0. Leave it out for no limit.", key);
        return 0;
}

int budget_verify(Budget budget, Error *error) {
        if (!(budget.max_usd >= 0 && budget.max_usd < 1e15))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A budget is a positive number.");
        if (budget.max_usd > 0 && budget.max_tokens == 0)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "budget.max_usd needs budget.max_tokens, since a turn's cost can go unreported.");
        return 0;
}

static int read_workspace(Constraints *c, Json *workspace, Error *error) {
        if (!workspace)
                return 0;

        c->repo = strempty(json_get_string(workspace, "repo"));
        c->ref = isempty(json_get_string(workspace, "ref")) ? NULL : json_get_string(workspace, "ref");
        c->commit = json_get_string(workspace, "commit");
        c->local_id = json_get_string(workspace, "local_id");

        if (c->commit || c->local_id) {
                if (!commit_is_valid(strempty(c->commit)) || !commit_is_valid(strempty(c->local_id)))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "workspace.commit and local_id are for nfltrctl to set.");
                c->repository = xstrdup(c->repo);
        } else if (!(c->repository = repository_name(c->repo)) || json_get_bool(workspace, "include_dirty"))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "workspace.repo must be a plain git URL, without a password. A path, and "
                                 "include_dirty, work only in a spawn through nfltrctl or MCP.");

        if (c->ref && !ref_is_valid(c->ref))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "workspace.ref must be a branch, a tag or a commit id.");
        if (c->is_shared && (c->ref || c->commit))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A shared checkout is used as it is, so it takes a URL but no ref or path.");
        return 0;
}

/* A grant names its node. */
static int read_approval(Constraints *c, Error *error) {
        Grant grant;

        if (grant_parse(c->approval, &grant, error) < 0)
                return -EINVAL;
        if (isempty(c->machine))
                STRING_COPY(c->machine, grant.node);
        c->is_pin_soft = false;
        return 0;
}

int constraints_init(Constraints *c, Json *json, Error *error) {
        const char *machine = json_get_string(json, "machine");
        Json *budget = json_get(json, "budget");

        *c = (Constraints) {
                .json = json ? json_object_get(json) : json_new_object(),
                .labels = json_get(json, "labels"),
                .model = json_get_string(json, "model"),
                .effort = json_get_string(json, "effort"),
                .approval = isempty(json_get_string(json, "approval")) ? NULL :
                                                                         json_get_string(json, "approval"),
                .timeout = json_get_unsigned(json, "timeout_ms") * USEC_PER_MSEC,
                .budget = { json_get_unsigned(budget, "max_tokens"), json_get_double(budget, "max_usd") },
                .output_validation = json_get(json, "output_validation"),
                .is_pin_soft = json_string_is(json, "pin", "soft"),
                .is_shared = json_string_is(json, "isolation", "shared"),
                .mutates = json_get_bool(json, "mutates_workspace"),
        };

        if (!isempty(machine) && name_normalize(machine, c->machine) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A machine's name is " NAME_RULE ".");
        if (refuse_zero(json, "timeout_ms", error) < 0 || refuse_zero(budget, "max_tokens", error) < 0 ||
            refuse_zero(budget, "max_usd", error) < 0)
                return -EINVAL;
        if (c->approval && read_approval(c, error) < 0)
                return -EINVAL;
        if (json_get(json, "pin") && isempty(c->machine))
                return error_set(error, ERROR_INVALID_ARGUMENT, "pin needs machine.");
        return budget_verify(c->budget, error) < 0 ? -EINVAL :
                                                     read_workspace(c, json_get(json, "workspace"), error);
}

void constraints_done(Constraints *c) {
        json_object_put(c->json);
        free(c->repository);
        *c = (Constraints) {};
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

static bool workspace_fits(const Constraints *c, const Channel__Offer *offer, Buffer *why) {
        if (c->is_shared && isempty(offer->checkout))
                return MISFIT(why, "it has no checkout to share; that takes --workspace");
        if (!c->repository || c->local_id || strcaseeq(c->repository, offer->checkout))
                return true;
        if (c->is_shared)
                return MISFIT(why, "its checkout is not %s", c->repository);

        for (size_t i = 0; i < offer->n_repositories; i++)
                if (repository_matches((char *[]) { offer->repositories[i], NULL }, c->repository))
                        return true;
        return MISFIT(why, "its --allow-repo does not cover %s", c->repository);
}

bool constraints_fit_machine(const Constraints *c, const char *machine, const Channel__Offer *offer,
                             Buffer *why) {
        if (!isempty(c->machine) && !c->is_pin_soft && !streq(c->machine, machine))
                return MISFIT(why, "it is not %s", c->machine);
        if (offer->refuses_hub)
                return MISFIT(why, "its --serve-hubs leaves this hub out");
        if (offer->requires_pin && !streq(c->machine, machine))
                return MISFIT(why, "it takes only work that names it as machine");

        if (c->labels) {
                json_object_object_foreach(c->labels, key, value)
                        if (!streq(key, "flavor") && !has_label(offer, key, json_object_get_string(value)))
                                return MISFIT(why, "it lacks the label %s=%s", key,
                                              json_object_get_string(value));
        }
        return true;
}

bool constraints_fit(const Constraints *c, const char *machine, const Channel__Offer *offer, Buffer *why) {
        if (!constraints_fit_machine(c, machine, offer, why))
                return false;

        const Channel__Flavor *flavor = find_flavor(c, offer);
        if (!flavor)
                return MISFIT(why, "it has no harness %s", strempty(json_get_string(c->labels, "flavor")));
        if (!isempty(flavor->problem))
                return MISFIT(why, "it cannot run %s: %s", flavor->name, flavor->problem);
        return workspace_fits(c, offer, why);
}
