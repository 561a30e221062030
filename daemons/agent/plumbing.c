#include <sys/mman.h>

#include "agent/plumbing.h"
#include "base/fs.h"

#define LIST_SIZE_MAX (512 * MIB)

void git_isolate(const char *agent_id) {
        _cleanup_free_ char *email = xasprintf("%s@nfltr.invalid", agent_id);
        const char *const variables[][2] = {
                { "GIT_CONFIG_GLOBAL", "/dev/null" },
                { "GIT_CONFIG_NOSYSTEM", "1" },
                { "GIT_CONFIG_COUNT", "2" },
                { "GIT_CONFIG_KEY_0", "core.hooksPath" },
                { "GIT_CONFIG_VALUE_0", "/dev/null" },
                { "GIT_CONFIG_KEY_1", "core.fsmonitor" },
                { "GIT_CONFIG_VALUE_1", "false" },
                { "GIT_ALLOW_PROTOCOL", "" },
                { "GIT_AUTHOR_NAME", "nfltr agent" },
                { "GIT_AUTHOR_EMAIL", email },
                { "GIT_COMMITTER_NAME", "nfltr agent" },
                { "GIT_COMMITTER_EMAIL", email },
        };

        for (size_t i = 0; i < ELEMENTSOF(variables); i++)
                (void) setenv(variables[i][0], variables[i][1], true);
}

char *mirror_object_directories(char terminator) {
        static const char *const names[] = { "objects", "salvage" };
        const char *mirror = getenv("NFLTR_MIRROR");
        _cleanup_buffer_ Buffer list = {};

        /* Every git command would complain of one that is missing. */
        for (size_t i = 0; mirror && i < ELEMENTSOF(names); i++) {
                _cleanup_free_ char *path = xasprintf("%s/%s", mirror, names[i]);

                if (access(path, F_OK) >= 0)
                        buffer_printf(&list, "%s%c", path, terminator);
        }
        return buffer_take_string(&list);
}

int git_list(const Git *git, const char *const *arguments, Buffer *ret, Error *error) {
        _cleanup_close_ int fd = memfd_create("git-list", MFD_CLOEXEC);

        int r = git_run_to(git, arguments, fd, error);
        if (r < 0)
                return r;

        r = lseek(fd, 0, SEEK_SET) < 0 ? -errno : read_all(fd, LIST_SIZE_MAX, ret);
        return r < 0 ? error_set_errno(error, r, "Failed to read a list from git: %m") : 0;
}

const char *entry_path(const char *entry) {
        const char *tab = strchr(entry, '\t');

        return tab ? tab + 1 : "";
}

char *entry_id(const char *entry) {
        const char *id = entry + MIN(strlen(entry), sizeof(GITLINK_MODE));

        return xstrndup(id, strcspn(id, " "));
}

bool attributes_use_lfs(const char *text) {
        _cleanup_strv_ char **lines = strv_split(text, "\r\n");

        STRV_FOREACH(line, lines) {
                _cleanup_strv_ char **words = strv_split(*line, " \t");

                if (words && words[0] && words[0][0] != '#' && strv_contains(words + 1, "filter=lfs"))
                        return true;
        }
        return false;
}

bool git_finds(const Git *git, const char *const *arguments) {
        _cleanup_free_ char *output = NULL;
        Error ignored;

        return git_run(git, arguments, &output, &ignored) >= 0 && !isempty(output);
}
