#include "base/repository.h"
#include "git/checkout.h"
#include "git/operations.h"
#include "git/submodules.h"

static char **strv_from(char **items, size_t n) {
        char **strv = NULL;

        for (size_t i = 0; i < n; i++)
                strv_add(&strv, items[i]);
        return strv;
}

/* Returns NULL if there is no such commit. One git process answers both questions. */
static char *resolve(Mirror *m, const char *ref, bool *ret_has_submodules) {
        _cleanup_free_ char *commit = xasprintf("%s^{commit}", ref),
                            *file = xasprintf("%s:.gitmodules", ref), *ids = NULL;
        Error ignored;

        if (GIT(&m->git, &ids, &ignored, "rev-parse", "--revs-only", commit, file) < 0)
                return NULL;
        *ret_has_submodules = strchr(ids, '\n');
        *strchrnul(ids, '\n') = '\0';
        return commit_is_valid(ids) ? TAKE_PTR(ids) : NULL;
}

/* Returns whether the commit may have submodules, as does from_bundles(). */
static int from_origin(Mirror *m, const Git__Request *request, const char *url, Outcome *outcome,
                       Error *error) {
        const char *ref = isempty(request->ref) ? "HEAD" : request->ref;
        bool has_submodules = false;

        if (!ref_is_valid(ref))
                return error_set(error, ERROR_WORKSPACE_FAILED, "'%s' is not a branch, tag or commit.", ref);

        int r = mirror_refresh(m, url, error);
        /* Such as a pull request's, which a refresh leaves out. */
        if (r >= 0 && startswith(ref, "refs/") && !startswith(ref, "refs/heads/") &&
            !startswith(ref, "refs/tags/")) {
                _cleanup_free_ char *refspec = xasprintf("+%s:%s", ref, ref);

                r = mirror_fetch(m, url, refspec, error);
        }
        if (r < 0)
                return r;

        outcome->commit = resolve(m, streq(ref, "HEAD") ? ORIGIN_HEAD : ref, &has_submodules);
        if (!outcome->commit && commit_is_valid(ref) && mirror_fetch_commit(m, url, ref, error) >= 0)
                outcome->commit = resolve(m, ref, &has_submodules);
        if (outcome->commit)
                return has_submodules;
        if (streq(ref, "HEAD"))
                return error_set(error, ERROR_WORKSPACE_FAILED,
                                 "%s has no commit on its default branch. Push one, or name another ref.",
                                 request->url);
        return error_set(
                error, ERROR_WORKSPACE_FAILED,
                "%s has no branch, tag or commit '%s'. Push it first, or spawn from your checkout's path.",
                request->url, ref);
}

static int from_bundles(Mirror *m, const Git__Request *request, Outcome *outcome, Error *error) {
        _cleanup_strv_ char **tips = strv_from(request->tips, request->n_tips), **known = NULL;
        bool has_submodules = false;

        if (!commit_is_valid(request->commit))
                return error_set(error, ERROR_WORKSPACE_FAILED, "'%s' is not a full commit id.",
                                 request->commit);

        int r = mirror_exists(m) ? 0 : bare_create(m->path, strlen(request->commit) == 64, error);
        for (size_t i = 0; r >= 0; i++) {
                outcome->commit = resolve(m, request->commit, &has_submodules);
                if (outcome->commit)
                        return has_submodules;
                if (i == request->n_bundles)
                        break;
                r = mirror_take_bundle(m, request->bundles[i], error);
        }
        if (r >= 0)
                r = git_known_commits(&m->git, tips, &known, error);
        if (r < 0)
                return r;

        /* A bundle builds only on earlier ones. */
        STRV_FOREACH(tip, tips) {
                if (!strv_contains(known, *tip))
                        strv_add(&outcome->missing_tips, *tip);
                if (streq(*tip, request->commit))
                        break;
        }
        if (!outcome->missing_tips)
                return error_set(error, ERROR_WORKSPACE_FAILED,
                                 "The hub has no bundle with the commit %s. Spawn from your checkout's "
                                 "path, which sends it.",
                                 request->commit);
        return 0;
}

int prepare(const Git__Request *request, Outcome *outcome, Error *error) {
        _cleanup_strv_ char **allowed = strv_from(request->allowed, request->n_allowed);
        _cleanup_git_ Git checkout = request->url[0] == '/' ? checkout_git(request->url) : (Git) {};
        _cleanup_free_ char *url = NULL;
        _cleanup_(mirror_done) Mirror mirror;

        int r = mirror_open(&mirror, request->mirror, error);
        if (r >= 0 && checkout.directory)
                r = checkout_open(&checkout, &url, error);
        else if (!isempty(request->url))
                url = repository_url(request->url);
        if (r >= 0)
                r = url ? from_origin(&mirror, request, url, outcome, error) :
                          from_bundles(&mirror, request, outcome, error);
        if (r <= 0)
                return r;

        _cleanup_free_ char *origin = checkout.directory ? git_origin(&checkout) : TAKE_PTR(url);
        return submodules_fetch(&mirror, isempty(request->origin) ? origin : request->origin,
                                outcome->commit, allowed, error);
}
