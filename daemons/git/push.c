#include <dirent.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fs.h"
#include "base/repository.h"
#include "git/bare.h"
#include "git/operations.h"

/* Twice as long as the node lets us run. */
#define ABANDONED_AFTER_SEC 3600

static void remove_abandoned(const char *mirror) {
        DIR *directory = opendir(mirror);

        if (!directory)
                return;
        for (struct dirent *entry; (entry = readdir(directory));) {
                _cleanup_free_ char *path = xasprintf("%s/%s", mirror, entry->d_name);
                struct stat st;

                if (startswith(entry->d_name, "push-") && lstat(path, &st) >= 0 &&
                    st.st_mtime + ABANDONED_AFTER_SEC < time(NULL))
                        (void) remove_tree(path);
        }
        closedir(directory);
}

static int push_from(const char *scratch, const Git__Request *request, const char *branch, Error *error) {
        _cleanup_git_ Git git = bare_git(scratch, ERROR_ARTIFACTS_FAILED);
        _cleanup_free_ char *alternates = xasprintf("%s/objects/info/alternates", scratch);
        _cleanup_free_ char *refspec = xasprintf("%s:refs/heads/%s", request->commit, branch);
        _cleanup_free_ char *lease =
                xasprintf("--force-with-lease=refs/heads/%s:%s", branch, request->replaces);
        bool is_deletion = isempty(request->commit);
        Error ignored;
        _cleanup_free_ char *url = repository_url(request->url);

        int r = bare_create(scratch, strlen(is_deletion ? request->replaces : request->commit) == 64, error);
        if (r < 0)
                return r;
        r = write_file(alternates, bytes_from_string("../../objects\n../../salvage\n"), 0644);
        if (r < 0)
                return error_set_errno(error, r, "Cannot write %s: %m. Check the node's disk.", alternates);

        if (!is_deletion && bare_take_bundle(&git, request->bundles[0], request->commit, NULL, error) < 0)
                return explain(error, "Nothing was pushed; nfltrctl diff shows the edits.",
                               "The agent's commits are not sound");

        /* Someone else may have pushed to the branch, and that must stay. Or a node that was killed may have
         * pushed more than it recorded, and then a plain push loses nothing. */
        if (GIT(&git, NULL, error, "push", "--quiet", "--no-verify", lease, "--", url, refspec) < 0 &&
            (is_deletion ||
             GIT(&git, NULL, &ignored, "push", "--quiet", "--no-verify", "--", url, refspec) < 0))
                return explain(
                        error,
                        "The node's user must be allowed to push it, and nobody else may have changed it.",
                        "Cannot push %s to %s", branch, url);
        return 0;
}

int push(const Git__Request *request, Error *error) {
        _cleanup_free_ char *scratch = xasprintf("%s/push-XXXXXX", request->mirror);
        _cleanup_free_ char *branch = agent_branch(request->agent_id);

        /* A push to the operator's checkout would run its hooks. */
        if (isempty(request->url) || request->url[0] == '/' ||
            request->n_bundles != !isempty(request->commit) ||
            !commit_is_valid(isempty(request->commit) ? request->replaces : request->commit) ||
            !ref_is_valid(request->agent_id))
                return error_set(error, ERROR_ARTIFACTS_FAILED,
                                 "A push takes a remote, one bundle, its commit and an agent id.");

        /* The agent's objects stay out of the mirror, which other agents read. */
        remove_abandoned(request->mirror);
        if (!mkdtemp(scratch))
                return error_set_errno(error, errno, "Cannot create %s: %m. Check the node's disk.",
                                       scratch);

        int r = push_from(scratch, request, branch, error);
        (void) remove_tree(scratch);
        return r;
}
