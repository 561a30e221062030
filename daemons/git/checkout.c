#include "git/checkout.h"

Git checkout_git(const char *path) {
        _cleanup_free_ char *real = realpath(path, NULL);
        Git git = { .directory = path, .failure = ERROR_WORKSPACE_FAILED };

        git.environment = strv_split(
                "GIT_ALLOW_PROTOCOL=none GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=safe.directory", " ");
        strv_take(&git.environment, xasprintf("GIT_CONFIG_VALUE_0=%s", real ?: path));
        return git;
}

int checkout_open(const Git *checkout, char **ret_directory, Error *error) {
        _cleanup_free_ char *facts = NULL;

        if (GIT(checkout, &facts, error, "rev-parse", "--is-shallow-repository", "--absolute-git-dir") < 0)
                return explain(error,
                               "Workspace= must be the top of a git checkout that the node's user can read.",
                               "Cannot read %s", checkout->directory);

        const char *directory = startswith(facts, "false\n");
        if (!directory)
                return error_set(error, checkout->failure,
                                 "%s is a shallow clone. Run git fetch --unshallow in it.",
                                 checkout->directory);

        *ret_directory = xstrdup(directory);
        return errno_result(setenv("NFLTR_CHECKOUT", directory, true));
}
