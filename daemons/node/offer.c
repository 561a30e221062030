#include <sched.h>

#include "base/credential.h"
#include "base/proto.h"
#include "node/offer.h"

#define CLAUDE_CODE "claude-code"
/* Agents mostly wait for their model, but each may start a build. */
#define AGENTS_PER_CPU 2
#define MEMORY_PER_AGENT (UINT64_C(1536) * MIB)

static void measure_machine(Channel__Offer *offer) {
        cpu_set_t cpus;

        offer->cpus = sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ? CPU_SETSIZE : CPU_COUNT(&cpus);
        offer->memory_bytes = (uint64_t) sysconf(_SC_PHYS_PAGES) * (uint64_t) sysconf(_SC_PAGESIZE);
}

static unsigned default_max_agents(const Channel__Offer *offer) {
        return MAX(MIN((uint64_t) offer->cpus * AGENTS_PER_CPU, offer->memory_bytes / MEMORY_PER_AGENT),
                   UINT64_C(1));
}

static bool has_credential(const Abilities *a) {
        bool is_bearer;

        return credential_is_providers(a->config.agent_environment) ||
               credential_choose(a->credential, a->config.agent_environment, &is_bearer);
}

static const char *flavor_problem(const Abilities *a, const char *flavor) {
        if (a->policy_problem && streq(flavor, CLAUDE_CODE))
                return a->policy_problem;
        if (!a->probe)
                return "";
        /* Agents would start without the files that the operator meant them to have. */
        if (!isempty(a->checkout_problem))
                return a->checkout_problem;
        if (!isempty(a->probe->error) || !streq(flavor, CLAUDE_CODE))
                return a->probe->error;
        if (!isempty(a->probe->claude_error))
                return a->probe->claude_error;
        return has_credential(a) ? "" : "The node has no model credential. Run `nfltrctl node login` on it.";
}

static char *key_of(const char *pair) {
        return xstrndup(pair, strcspn(pair, "="));
}

Channel__Offer *abilities_offer(const Abilities *a) {
        char *const *harnesses = a->config.harnesses ?: (char *[]) { (char *) CLAUDE_CODE, NULL };
        Channel__Offer *offer = new0(Channel__Offer, 1);

        channel__offer__init(offer);
        measure_machine(offer);
        /* Until it is known what works, there is no room, and hubs wait as they do for a busy node. */
        if (a->probe && a->n_reloads == 0 && (a->checkout || !a->config.workspace))
                offer->max_agents = a->config.max_agents ?: default_max_agents(offer);
        offer->description = xstrdup(strempty(a->config.description));
        offer->allow_all_tools = a->config.allow_all_tools;
        offer->allows_monitors = a->config.allows_monitors;
        offer->allows_inspection = a->config.allows_inspection;
        offer->sandboxed = !a->config.no_sandbox;
        offer->scopes = a->probe && a->probe->scopes;

        offer->requires_pin = a->config.requires_pin;
        offer->checkout = xstrdup(strempty(a->checkout));

        offer->repositories = new0(char *, strv_length(a->config.allow_repos));
        STRV_FOREACH(pattern, a->config.allow_repos)
                offer->repositories[offer->n_repositories++] = xstrdup(*pattern);

        offer->distrusts_owner = !a->policy.owner_approves;
        offer->approvers = new0(ProtobufCBinaryData, a->policy.n_approvers);
        for (size_t i = 0; i < a->policy.n_approvers; i++) {
                Key *copy = new0(Key, 1);

                *copy = a->policy.approvers[i];
                offer->approvers[offer->n_approvers++] = proto_field(KEY_BYTES(*copy));
        }

        offer->labels = new0(Channel__Label *, strv_length(a->config.labels));
        STRV_FOREACH(pair, a->config.labels) {
                Channel__Label *label = offer->labels[offer->n_labels++] = new0(Channel__Label, 1);

                channel__label__init(label);
                label->key = key_of(*pair);
                label->value = xstrdup(*pair + strlen(label->key) + 1);
        }

        offer->flavors = new0(Channel__Flavor *, strv_length(harnesses));
        STRV_FOREACH(harness, harnesses) {
                Channel__Flavor *flavor = offer->flavors[offer->n_flavors++] = new0(Channel__Flavor, 1);

                channel__flavor__init(flavor);
                flavor->name = key_of(*harness);
                flavor->problem = xstrdup(flavor_problem(a, flavor->name));
        }
        return offer;
}

void abilities_configure_job(const Abilities *a, const char *flavor, Worker__Job *job) {
        job->environment = a->config.agent_environment;
        job->n_environment = strv_length(a->config.agent_environment);
        job->allow_all_tools = a->config.allow_all_tools;

        if (streq(flavor, CLAUDE_CODE)) {
                job->harness = WORKER__HARNESS__HARNESS_CLAUDE_CODE;
                job->command = a->probe->claude_path;
                job->credential = (char *) strempty(a->credential);
                job->tool_policy = (char *) strempty(a->policy.rules);
        } else if (streq(flavor, "shell"))
                job->harness = WORKER__HARNESS__HARNESS_SHELL;
        else {
                job->harness = WORKER__HARNESS__HARNESS_COMMAND;
                job->command = (char *) strv_lookup(a->config.harnesses, flavor);
        }
}

void abilities_done(Abilities *a) {
        node_config_done(&a->config);
        proto_free(a->probe);
        free(a->credential);
        policy_done(&a->policy);
        free(a->policy_problem);
        free(a->checkout);
        free(a->checkout_problem);
}
