#include <ctype.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "base/git.h"
#include "base/program.h"
#include "base/repository.h"

#define OUTPUT_MAX (16 * MIB)
#define QUOTE_SIZE 500
#define BUNDLE_HEADER_MAX (256 * KIB)

static int spawn(const Git *git, const char *const *arguments, int output_fd, int error_fd, pid_t *ret) {
        _cleanup_strv_ char **argv = NULL, **environment = NULL;

        strv_add(&argv, "git");
        STRV_FOREACH(argument, arguments)
                strv_add(&argv, *argument);

        STRV_FOREACH(variable, git->environment)
                strv_add(&environment, *variable);
        STRV_FOREACH(variable, environ) {
                _cleanup_free_ char *key = xstrndup(*variable, strcspn(*variable, "="));

                if (!strv_lookup(git->environment, key))
                        strv_add(&environment, *variable);
        }

        Program program = {
                .argv = argv,
                .environment = environment,
                .directory = git->directory,
                .fds = { git->input_fd > 0 ? git->input_fd : FD_NULL, output_fd >= 0 ? output_fd : FD_NULL,
                         error_fd, FD_INHERIT },
                .searches_path = true,
        };
        return program_spawn(&program, ret);
}

/* The first argument that is not an option or the value of -c. */
static const char *subcommand(const char *const *arguments) {
        while (arguments[1] && arguments[0][0] == '-')
                arguments += streq(arguments[0], "-c") && arguments[2] ? 2 : 1;
        return arguments[0];
}

int git_run_to(const Git *git, const char *const *arguments, int output_fd, Error *error) {
        _cleanup_close_ int errors = errno_result(memfd_create("git-errors", MFD_CLOEXEC));
        char quote[QUOTE_SIZE + 1] = "";
        int status = 0;
        pid_t pid = 0;

        int r = errors < 0 ? errors : spawn(git, arguments, output_fd, errors, &pid);
        if (r >= 0)
                r = errno_result(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)));
        if (r < 0)
                return error_set(error, git->failure, "Cannot run git in %s: %s. Is git installed?",
                                 git->directory ?: "this directory", strerror(-r));
        if (status == 0)
                return 0;

        (void) !pread(errors, quote, QUOTE_SIZE, MAX(lseek(errors, 0, SEEK_END) - QUOTE_SIZE, (off_t) 0));
        return error_set(error, git->failure, "git %s failed: %s", subcommand(arguments), quote);
}

int git_run(const Git *git, const char *const *arguments, char **ret, Error *error) {
        _cleanup_close_ int output = ret ? memfd_create("git-output", MFD_CLOEXEC) : -1;
        _cleanup_buffer_ Buffer text = {};

        int r = git_run_to(git, arguments, output, error);
        if (r < 0 || !ret)
                return r;

        r = lseek(output, 0, SEEK_SET) < 0 ? -errno : read_all(output, OUTPUT_MAX, &text);
        if (r < 0)
                return negative(error_set_full(error, git->failure, r,
                                               "Cannot read the output of git %s: %m",
                                               subcommand(arguments)));

        text.size -= text.size > 0 && text.memory[text.size - 1] == '\n';
        *ret = buffer_take_string(&text);
        return 0;
}

int git_known_commits(const Git *git, char *const *commits, char ***ret, Error *error) {
        _cleanup_strv_ char **arguments = strv_split("rev-list --no-walk --ignore-missing", " ");
        _cleanup_free_ char *known = NULL;

        STRV_FOREACH(commit, commits)
                if (commit_is_valid(*commit))
                        strv_add(&arguments, *commit);
        strv_add(&arguments, "--");

        int r = strv_length(commits) == 0 ? 0 : git_run(git, (const char *const *) arguments, &known, error);
        if (r >= 0)
                *ret = strv_split(strempty(known), "\n");
        return r;
}

bool git_has_commit(const Git *git, const char *commit) {
        _cleanup_free_ char *type = NULL;
        Error ignored;

        return GIT(git, &type, &ignored, "cat-file", "-t", commit) >= 0 && streq(type, "commit");
}

char *git_origin_from(const char *configured) {
        _cleanup_free_ char *url = xstrdup(configured);

        /* Over HTTP the user's name is often a token too. */
        char *host = startswith(url, "http") ? strstr(url, "://") : NULL;
        char *at = host ? memrchr(host, '@', 3 + strcspn(host + 3, "/")) : NULL;
        if (at)
                memmove(host + 3, at + 1, strlen(at + 1) + 1);

        _cleanup_free_ char *origin = xasprintf("%s%s", url[0] == '/' ? "file://" : "", url);
        _cleanup_free_ char *name = strchr(origin, ':') ? repository_name(origin) : NULL;
        return name ? TAKE_PTR(origin) : NULL;
}

char *git_origin(const Git *git) {
        _cleanup_free_ char *url = NULL;
        Error ignored;

        return GIT(git, &url, &ignored, "config", "--get", "remote.origin.url") < 0 ? NULL :
                                                                                      git_origin_from(url);
}

char *git_checkout_name(const Git *git) {
        _cleanup_free_ char *origin = git_origin(git);

        if (origin)
                return repository_name(origin);

        _cleanup_strv_ char **parts = strv_split(git->directory, "/");
        _cleanup_free_ char *typed = xasprintf("local/%s", parts ? parts[strv_length(parts) - 1] : "");
        for (char *p = typed + strlen("local/"); *p; p++)
                if (!isalnum((unsigned char) *p) && !strchr(".-", *p))
                        *p = '_';
        return repository_name(typed) ?: xstrdup("local/repository");
}

int git_read_bundle_header(int fd, char ***bases, char ***tips) {
        _cleanup_free_ char *header = new0(char, BUNDLE_HEADER_MAX + 1);
        char *end = pread(fd, header, BUNDLE_HEADER_MAX, 0) > 0 ? strstr(header, "\n\n") : NULL;

        if (!end || (!startswith(header, "# v2 git bundle\n") && !startswith(header, "# v3 git bundle\n")))
                return -EBADMSG;
        *end = '\0';

        _cleanup_strv_ char **lines = strv_split(header, "\n");
        STRV_FOREACH(line, lines + 1) {
                char *id = *line + (**line == '-');

                if (startswith(*line, "@object-format="))
                        continue;
                *strchrnul(id, ' ') = '\0';
                if (!commit_is_valid(id))
                        return -EBADMSG;
                strv_add(id == *line ? tips : bases, id);
        }
        return errno_result(lseek(fd, end + 2 - header, SEEK_SET));
}

int git_take_bundle(const Git *git, int fd, const char *expected, char **ret_tip, Error *error) {
        _cleanup_strv_ char **bases = NULL, **tips = NULL, **known = NULL;
        Git reader = *git;

        if (git_read_bundle_header(fd, &bases, &tips) < 0 || !tips)
                return error_set(error, git->failure, "The file is not a git bundle.");
        if (expected && !strv_contains(tips, expected))
                return error_set(error, git->failure, "The bundle ends in %s, not in %s.", tips[0],
                                 expected);

        int r = git_known_commits(git, bases, &known, error);
        if (r < 0)
                return r;
        STRV_FOREACH(base, bases)
                if (!strv_contains(known, *base)) {
                        error_set_full(error, git->failure, ENOENT,
                                       "The bundle builds on the commit %s, which this repository lacks.",
                                       *base);
                        return -ENOENT;
                }

        /* Before version 2.46, git fetch ignores fetch.fsckObjects for a bundle. */
        reader.input_fd = fd;
        r = GIT(&reader, NULL, error, "index-pack", "--stdin", "--fix-thin", expected ? "--strict" : NULL);
        if (r < 0)
                return r;

        const char *tip = expected ?: tips[0];
        if (!git_has_commit(git, tip))
                return error_set(error, git->failure, "The bundle does not hold the commit %s.", tip);
        if (ret_tip)
                *ret_tip = xstrdup(tip);
        return 0;
}

char *git_gitlink_commit(const char *tree_entry) {
        const char *id = startswith(tree_entry, GITLINK_MODE " commit ");

        return id ? xstrndup(id, strcspn(id, "\t")) : NULL;
}
