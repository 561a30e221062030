#include <stdarg.h>
#include <stdio.h>

#include "base/fs.h"
#include "git/bare.h"

/* These outrank the operator's own settings, from which git still takes credentials. Workspaces borrow a
 * mirror's objects, so nothing may delete one. Objects arrive only as packs, which appear whole and synced.
 * A redirect could lead off the allow-list. */
#define SETTINGS                                                                                           \
        "[core]\nbare = true\nhooksPath = /dev/null\nsharedRepository = umask\nlogAllRefUpdates = false\n" \
        "[gc]\nauto = 0\npruneExpire = never\n"                                                            \
        "[maintenance]\nauto = false\n"                                                                    \
        "[fetch]\nunpackLimit = 1\nrecurseSubmodules = no\nwriteCommitGraph = false\n"                     \
        "[push]\nfollowTags = false\nrecurseSubmodules = no\ngpgSign = false\n"                            \
        "[http]\nfollowRedirects = false\nlowSpeedLimit = 1\nlowSpeedTime = 300\n"
#define SHA256_SETTINGS "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"

int bare_create(const char *path, bool is_sha256, Error *error) {
        const struct {
                const char *name, *text;
        } entries[] = {
                { "objects/pack" },
                { "objects/info" },
                { "refs" },
                { "salvage/pack" },
                { "config", is_sha256 ? SETTINGS SHA256_SETTINGS : SETTINGS },
                { "HEAD", "ref: refs/heads/main\n" },
        };

        for (size_t i = 0; i < ELEMENTSOF(entries); i++) {
                _cleanup_free_ char *entry = xasprintf("%s/%s", path, entries[i].name);
                int r = entries[i].text ? write_file(entry, bytes_from_string(entries[i].text), 0644) :
                                          make_directory(entry, 0755);

                if (r < 0)
                        return error_set_errno(error, r, "Cannot create %s: %m. Check the node's disk.",
                                               entry);
        }
        return 0;
}

Git bare_git(const char *path, ErrorCode failure) {
        Git git = { .failure = failure };

        strv_take(&git.environment, xasprintf("GIT_DIR=%s", path));
        return git;
}

void git_done(Git *git) {
        git->environment = strv_free(git->environment);
}

int bare_take_bundle(const Git *git, const char *file, const char *expected, char **ret_tip, Error *error) {
        _cleanup_close_ int fd = errno_result(open(file, O_RDONLY | O_CLOEXEC));

        if (fd < 0)
                return error_set_errno(error, fd, "Cannot open %s: %m.", file);
        return git_take_bundle(git, fd, expected, ret_tip, error);
}

int explain(Error *error, const char *remedy, const char *format, ...) {
        _cleanup_free_ char *cause = xstrdup(error->message);
        char attempt[ERROR_SIZE_MAX / 4];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(attempt, sizeof(attempt), format, arguments);
        va_end(arguments);
        return error_set(error, error->code, "%s: %s %s", attempt, cause, remedy);
}
