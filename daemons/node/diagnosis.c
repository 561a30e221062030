#include "node/diagnosis.h"
#include "base/credential.h"
#include "base/findings.h"
#include "base/repository.h"

#define DIAGNOSES_MAX 4
#define TRIALS_MAX 34
#define URLS_MAX 16

typedef struct Diagnosis Diagnosis;

/* One run of the helper. */
typedef struct Trial {
        Diagnosis *diagnosis;
        Helper *helper;
        /* NULL for the credential. */
        char *repository;
} Trial;

struct Diagnosis {
        LIST_ENTRY(Diagnosis) link;
        Manager *manager;
        sd_bus_message *call;
        Json *findings;
        Trial trials[TRIALS_MAX];
        size_t n_trials, n_pending;
};

static void diagnosis_free(Diagnosis *d) {
        LIST_REMOVE(d, link);
        d->manager->n_diagnoses--;
        for (size_t i = 0; i < d->n_trials; i++) {
                helper_free(d->trials[i].helper);
                free(d->trials[i].repository);
        }
        json_object_put(d->findings);
        sd_bus_message_unref(d->call);
        free(d);
}

static bool is_git(const void *entry) {
        return json_string_is(*(Json *const *) entry, "check", "git");
}

/* Sandbox and harnesses, then the credential and the files, then git, whichever answered first. */
static int compare_findings(const void *a, const void *b) {
        return is_git(a) - is_git(b) ?:
                                       strcmp(json_get_string(*(Json *const *) b, "check"),
                                              json_get_string(*(Json *const *) a, "check"));
}

static void finish_one(Diagnosis *d) {
        if (--d->n_pending > 0)
                return;

        json_object_array_sort(d->findings, compare_findings);
        (void) bus_reply_json(d->call, d->findings);
        diagnosis_free(d);
}

static void add_credential(Json *findings, const Git__Reply *reply) {
        ErrorCode code = error_from_name(reply->reason);

        if (isempty(reply->reason))
                findings_add(findings, "credential", HEALTH_OK, NULL, "The model's API accepts it.");
        else if (code == ERROR_CREDENTIAL_REFUSED)
                findings_add(
                        findings, "credential", HEALTH_FAILED,
                        "Run `nfltrctl node login` with a new key, or a token from `claude setup-token`.",
                        "%s", reply->error);
        else if (code == ERROR_STREAM_ERROR)
                findings_add(
                        findings, "credential", HEALTH_FAILED,
                        "Check DNS, the firewall, network.conf and any ANTHROPIC_BASE_URL in node.conf.",
                        "%s", reply->error);
        else
                findings_add(findings, "credential", HEALTH_WARNING, NULL, "%s", reply->error);
}

static void on_tried(const Git__Reply *reply, void *userdata) {
        Trial *t = userdata;
        Json *findings = t->diagnosis->findings;
        _cleanup_free_ char *remedy = xasprintf(
                "Check the address. If it needs a credential, put a key and known_hosts into %s/.ssh, or a "
                "credential helper into .gitconfig there: the node cannot answer a prompt.",
                strempty(getenv("HOME")));

        t->helper = helper_free(t->helper);
        if (!t->repository)
                add_credential(findings, reply);
        else if (isempty(reply->reason))
                findings_add(findings, "git", HEALTH_OK, NULL, "The node can read %s.", t->repository);
        else
                findings_add(findings, "git", HEALTH_FAILED,
                             strstr(reply->error, "Workspace=") ? NULL : remedy,
                             "The node cannot read %s: %s", t->repository, reply->error);
        finish_one(t->diagnosis);
}

static void start_trial(Diagnosis *d, const Git__Request *request, const char *repository) {
        if (repository && d->n_trials == TRIALS_MAX - 1)
                return findings_add(d->findings, "git", HEALTH_WARNING, "Name it: `nfltrctl doctor URL`.",
                                    "%s is one too many to check.", repository);

        Trial *t = &d->trials[d->n_trials++];

        *t = (Trial) { d, helper_start(d->manager->daemon->event, request, on_tried, t),
                       repository ? xstrdup(repository) : NULL };
        d->n_pending++;
}

static void try_repository(Diagnosis *d, const char *url, const char *name) {
        Git__Request request = GIT__REQUEST__INIT;

        request.operation = GIT__OPERATION__OPERATION_CHECK_REPOSITORY;
        request.url = (char *) url;
        start_trial(d, &request, name);
}

/* The node contacts no remote for this that it would not for an agent. */
static void try_given(Diagnosis *d, const char *url) {
        _cleanup_free_ char *name = url[0] == '/' ? NULL : repository_name(url);

        if (!name)
                findings_add(d->findings, "git", HEALTH_FAILED,
                             "Give one such as https://github.com/acme/app, with no password in it.",
                             "That is not a remote repository's address.");
        else if (!repository_matches(d->manager->abilities.config.allow_repos, name))
                findings_add(d->findings, "git", HEALTH_FAILED,
                             "Add it to AllowRepo= in node.conf, and reload the node.",
                             "The node does not allow %s.", name);
        else
                try_repository(d, url, name);
}

static void try_configured(Diagnosis *d) {
        const NodeConfig *config = &d->manager->abilities.config;

        if (config->workspace)
                try_repository(d, config->workspace, config->workspace);

        STRV_FOREACH(pattern, config->allow_repos) {
                _cleanup_free_ char *url = xasprintf("%s%s", **pattern == '/' ? "file://" : "", *pattern);

                if (strchr(*pattern, '*'))
                        findings_add(d->findings, "git", HEALTH_OK, NULL,
                                     "It allows %s. `nfltrctl doctor URL` tries one of those.", *pattern);
                else
                        try_repository(d, url, *pattern);
        }
}

static void try_credential(Diagnosis *d) {
        const Abilities *a = &d->manager->abilities;
        char **environment = a->config.agent_environment;
        Git__Request request = GIT__REQUEST__INIT;
        bool is_bearer;

        request.operation = GIT__OPERATION__OPERATION_CHECK_CREDENTIAL;
        request.credential = (char *) strempty(a->credential);
        request.environment = environment;
        request.n_environment = strv_length(environment);

        if (credential_is_providers(environment))
                findings_add(d->findings, "credential", HEALTH_WARNING, "Spawn an agent to find out.",
                             "It is not checked, since it is a cloud provider's.");
        else if (credential_choose(a->credential, environment, &is_bearer))
                start_trial(d, &request, NULL);
        else
                findings_add(d->findings, "credential", HEALTH_FAILED, "Run `nfltrctl node login`.",
                             "The node has none.");
}

static void add_sandbox(Json *findings, const Manager *m) {
        if (!isempty(m->abilities.probe->error))
                findings_add(findings, "sandbox", HEALTH_FAILED, NULL, "%s", m->abilities.probe->error);
        else if (!m->offer->sandboxed)
                findings_add(findings, "sandbox", HEALTH_WARNING,
                             "Unless the node is itself a container, remove Sandbox= from node.conf.",
                             "There is none, so agents reach all that their user can.");
        else
                findings_add(findings, "sandbox", HEALTH_OK, NULL, "It can be built%s.",
                             m->offer->scopes ? ", in a scope" :
                                                ", but has no limits without a service manager");
}

/* The files as they are now, which the next reload or start will meet. */
static void add_config(Json *findings, const Manager *m) {
        _cleanup_(node_config_done) NodeConfig config = {};
        _cleanup_(policy_done) Policy policy = {};
        Error error;

        if (node_config_load(&m->daemon->layout, &config, &error) < 0 ||
            (!m->abilities.policy_problem && policy_load(&config, &policy, &error) < 0))
                findings_add_config(findings, "node", &error);
}

static void add_policy(Json *findings, const Abilities *a) {
        _cleanup_free_ char *gap = node_config_describe_unpoliced(&a->config);

        if (a->policy_problem)
                findings_add(findings, "policy", HEALTH_FAILED, "Mend it, and reload the node.", "%s",
                             a->policy_problem);
        else if (gap)
                findings_add(findings, "policy", HEALTH_WARNING, "Offer those on another node.", "%s", gap);
        else if (a->policy.rules)
                findings_add(findings, "policy", HEALTH_OK, NULL, "%s is in force.",
                             a->config.tool_policy_file);
}

static void add_harness(Diagnosis *d, const char *name) {
        const Abilities *a = &d->manager->abilities;

        if (!streq(name, "claude-code"))
                return findings_add(d->findings, "harness", HEALTH_OK, NULL, "%s is offered.", name);

        if (!isempty(a->probe->claude_error))
                findings_add(d->findings, "harness", HEALTH_FAILED, NULL, "%s", a->probe->claude_error);
        else
                findings_add(d->findings, "harness", HEALTH_OK, NULL, "Agents can run %s.",
                             a->probe->claude_path);
        try_credential(d);
}

static void on_probed(const LauncherRequest *request, const Launcher__Reply *reply) {
        Diagnosis *d = request->userdata;
        Manager *m = d->manager;

        manager_take_probe(m, reply);
        add_sandbox(d->findings, m);
        add_config(d->findings, m);
        add_policy(d->findings, &m->abilities);
        for (size_t i = 0; i < m->offer->n_flavors && isempty(m->abilities.probe->error); i++)
                add_harness(d, m->offer->flavors[i]->name);
        finish_one(d);
}

int diagnosis_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_strv_ char **urls = NULL;
        Manager *m = userdata;

        int r = sd_bus_message_read_strv(call, &urls);
        if (r < 0)
                return r;
        if (m->n_diagnoses >= DIAGNOSES_MAX || strv_length(urls) > URLS_MAX)
                return bus_refuse(call, ERROR_LIMIT_EXCEEDED,
                                  "At most %d checks run at once, of %d URLs each.", DIAGNOSES_MAX,
                                  URLS_MAX);

        Diagnosis *d = new0(Diagnosis, 1);

        *d = (Diagnosis) {
                .manager = m, .call = sd_bus_message_ref(call), .findings = json_new_array(), .n_pending = 1
        };
        LIST_INSERT_HEAD(&m->diagnoses, d, link);
        m->n_diagnoses++;

        STRV_FOREACH(url, urls)
                try_given(d, *url);
        if (strv_length(urls) == 0)
                try_configured(d);
        launcher_submit(m->launcher, &(LauncherRequest) { LAUNCHER__OPERATION__OPERATION_PROBE,
                                                          .on_reply = on_probed, .userdata = d });
        return 1;
}

void diagnoses_cancel(Manager *m) {
        LIST_FOREACH_SAFE(d, &m->diagnoses, link)
                diagnosis_free(d);
}
