/* An agent's edits, as a patch and as a local branch. */

#include "nfltrctl/edits.h"
#include "base/fs.h"
#include "base/repository.h"
#include "nfltrctl/bundle.h"
#include "nfltrctl/local-work.h"
#include "nfltrctl/verbs.h"

/* The completion with the agent's present edits, if it has an artifact of this kind. */
static Json *latest_with(Json *agent, const char *kind) {
        Json *completions = json_get(agent, "completions");

        for (size_t i = json_length(completions); i > 0; i--) {
                Json *artifacts = json_get(json_at(completions, i - 1), "artifacts");

                for (size_t j = 0; j < json_length(artifacts); j++)
                        if (json_string_is(json_at(artifacts, j), "kind", kind) &&
                            json_get_unsigned(json_at(completions, i - 1), "turn") ==
                                    json_get_unsigned(agent, "edits_turn"))
                                return json_at(completions, i - 1);
        }
        return NULL;
}

static int no_edits(Json *agent, Error *error) {
        const char *id = json_get_string(agent, "agent_id");

        if (json_string_is(agent, "status", "running") || json_string_is(agent, "status", "pending"))
                return error_set(error, ERROR_NOT_FOUND,
                                 "%s is still at work. Its edits come when its turn ends.", id);
        if (latest_with(agent, "patch"))
                return error_set(error, ERROR_NOT_FOUND,
                                 "%s left a patch but no branch. Run: nfltrctl diff %s | git apply", id, id);
        return error_set(error, ERROR_NOT_FOUND,
                         "%s returned no edits. It changed nothing, undid it, or was spawned without "
                         "--mutates-workspace (mutates_workspace over MCP).",
                         id);
}

static int read_artifact(Client *hub, Json *completion, const char *kind, Buffer *out, Error *error) {
        _cleanup_free_ char *path = NULL;

        int r = agent_path(strempty(json_get_string(completion, "agent_id")), &path, error);
        for (Bytes piece = { .size = 1 }; r >= 0 && piece.size > 0;) {
                _cleanup_message_ sd_bus_message *reply = NULL;

                if ((r = client_call(hub, (Method) { "ReadPart", path, AGENT_INTERFACE }, &reply, error,
                                     "sut", kind, (uint32_t) json_get_unsigned(completion, "turn"),
                                     (uint64_t) out->size)) < 0)
                        return r;
                if (sd_bus_message_read_array(reply, 'y', (const void **) &piece.data, &piece.size) < 0)
                        return malformed_reply(error);
                if (piece.size > 0)
                        buffer_append(out, piece);
        }
        return r;
}

static int take_commits(Client *hub, const Git *git, Json *completion, const char *sha, Error *error) {
        _cleanup_buffer_ Buffer bundle = {};
        _cleanup_close_ int fd = -1;
        int r;

        if ((r = read_artifact(hub, completion, "bundle", &bundle, error)) < 0 ||
            (r = fd = open_scratch_file(error)) < 0)
                return r;
        if ((r = write_all(fd, buffer_bytes(&bundle))) < 0)
                return error_set_errno(error, r, "Cannot write a temporary file: %m. Set TMPDIR.");

        r = git_take_bundle(git, fd, sha, NULL, error);
        if (r == -ENOENT)
                return error_set(
                        error, git->failure,
                        "%s The agent started from %s. Run git fetch in %s, or name the right repository.",
                        error->message, strempty(json_get_string(completion, "base")), git->directory);
        return r;
}

static bool contains(const Git *git, const char *commit, const char *ancestor) {
        Error ignored;

        return GIT(git, NULL, &ignored, "merge-base", "--is-ancestor", ancestor, commit) >= 0;
}

/* An agent may rewrite what an earlier turn gave. */
static bool is_agents_commit(Json *agent, const char *commit) {
        Json *completions = json_get(agent, "completions");

        for (size_t i = 0; i < json_length(completions); i++)
                if (json_string_is(json_at(completions, i), "sha", commit))
                        return true;
        return false;
}

static int move_branch(const Git *git, Json *agent, const char *branch, const char *sha, Error *error) {
        _cleanup_free_ char *ref = xasprintf("refs/heads/%s", branch), *current = NULL;

        int r = GIT(git, &current, error, "for-each-ref", "--format=%(objectname) %(worktreepath)", ref);
        if (r < 0)
                return r;

        char *space = strchr(current, ' ');
        if (space) {
                *space = '\0';

                bool is_agents = is_agents_commit(agent, current);
                if (streq(current, sha) || (!is_agents && contains(git, current, sha)))
                        return 0;
                if (!is_agents && !contains(git, sha, current))
                        return error_set(error, git->failure,
                                         "The branch %s has commits of yours, so it stays as it is. To add "
                                         "the agent's, run this on it: git merge %s",
                                         branch, sha);
                if (!isempty(space + 1))
                        return error_set(error, git->failure,
                                         "The branch %s is checked out in %s, so it stays as it is. Switch "
                                         "away and fetch again, or run: git merge %s",
                                         branch, space + 1, sha);
        }
        return GIT(git, NULL, error, "branch", "--force", "--no-track", branch, sha);
}

int fetch_branch(Client *hub, const char *typed, const char *directory, const char *repo, Json **ret,
                 Error *error) {
        _cleanup_json_ Json *agent = NULL;
        _cleanup_free_ char *top = NULL;
        int r;

        if ((r = repository_find(directory, isempty(repo) ? "." : repo, &top, error)) < 0 ||
            (r = agent_show(hub, typed, &agent, error)) < 0)
                return r;

        Json *completion = latest_with(agent, "bundle");
        const char *sha = strempty(json_get_string(completion, "sha"));
        if (!commit_is_valid(sha))
                return no_edits(agent, error);

        _cleanup_free_ char *branch = agent_branch(json_get_string(agent, "agent_id"));
        Git git = { .directory = top, .failure = ERROR_ARTIFACTS_FAILED };
        if ((r = take_commits(hub, &git, completion, sha, error)) < 0 ||
            (r = move_branch(&git, agent, branch, sha, error)) < 0)
                return r;

        *ret = json_new_object();
        json_set_string(*ret, "branch", branch);
        json_set_string(*ret, "sha", sha);
        json_set_string(*ret, "base", json_get_string(completion, "base"));
        return 0;
}

static int run_fetch(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = fetch_branch(&hub, *cli->operands, ".", cli_option(cli, "repo"), &result, error)) < 0)
                return r;

        if (cli->json)
                print_json(result);
        else
                puts(json_get_string(result, "branch"));
        return 0;
}

const Verb verb_fetch = {
        "fetch",
        "AGENT",
        "Make an agent's edits the local branch nfltr/AGENT",
        run_fetch,
        1,
        1,
        OPTIONS({ "repo", "DIR", "The checkout to fetch into (default: this one)" }),
        .details = "It prints the branch, and changes no other branch and no file.\n\n"
                   "  git merge \"$(nfltrctl fetch AGENT)\"\n",
};

static int run_diff(const Cli *cli, Error *error) {
        _cleanup_buffer_ Buffer patch = {};
        _cleanup_json_ Json *agent = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = agent_show(&hub, *cli->operands, &agent, error)) < 0)
                return r;

        Json *completion = latest_with(agent, "patch");
        if (!completion)
                return no_edits(agent, error);
        if ((r = read_artifact(&hub, completion, "patch", &patch, error)) < 0)
                return r;

        if (cli->json) {
                _cleanup_json_ Json *result = json_new_object();

                json_set(result, "text", json_new_text(buffer_bytes(&patch)));
                print_json(result);
        } else
                print_text(stdout, buffer_bytes(&patch));
        return 0;
}

const Verb verb_diff = {
        "diff",
        "AGENT",
        "Print an agent's edits as a patch",
        run_diff,
        1,
        1,
        .details = "It holds everything since the commit that the agent started from, and git apply takes "
                   "it.\n",
};
