#include <sys/stat.h>

#include "base/fs.h"
#include "base/program.h"
#include "launcher/claude.h"

char *claude_find(const NodeConfig *config) {
        return config->claude_path ? xstrdup(config->claude_path) : find_executable("claude", SANDBOX_PATH);
}

/* The words after "#!", or NULL. */
static char **read_interpreter(const char *path) {
        _cleanup_close_ int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        char line[256] = "";

        if (fd < 0 || read(fd, line, sizeof(line) - 1) < 0 || !startswith(line, "#!"))
                return NULL;

        line[strcspn(line, "\n")] = '\0';
        return strv_split(line + 2, " \t");
}

bool claude_is_script(const char *path) {
        _cleanup_strv_ char **words = read_interpreter(path);

        return words;
}

static const char *missing_interpreter(char **words, const NodeConfig *config) {
        if (access(words[0], X_OK) < 0)
                return words[0];
        if (!streq(basename(words[0]), "env") || !words[1] || strpbrk(words[1], "/=") || words[1][0] == '-')
                return NULL;

        _cleanup_free_ char *found =
                find_executable(words[1], strv_lookup(config->agent_environment, "PATH") ?: SANDBOX_PATH);
        return found ? NULL : words[1];
}

int claude_check(const Sandbox *sandbox, const char *host_path, const char *path, Error *error) {
        struct stat st;

        if (!host_path)
                return error_set(error, ERROR_UNSATISFIABLE,
                                 "There is no claude in " SANDBOX_PATH ". Install Claude Code, or name it "
                                 "with --claude-path (ClaudePath=).");

        int r = errno_result(stat(path, &st));
        if (r >= 0)
                r = S_ISREG(st.st_mode) ? errno_result(access(path, X_OK)) : -ENOEXEC;
        if (r < 0)
                return error_set_errno(
                        error, r,
                        "The user %s cannot run %s: %m. Name a file that this user may execute "
                        "with --claude-path (ClaudePath=).",
                        sandbox->account.name, host_path);

        _cleanup_strv_ char **words = read_interpreter(path);
        const char *missing = words ? missing_interpreter(words, sandbox->config) : NULL;
        if (missing)
                return error_set(
                        error, ERROR_UNSATISFIABLE,
                        "%s is a script for %s, which agents cannot run. Install Claude Code's native "
                        "build, or add what the script needs to ReadOnlyPaths=.",
                        host_path, missing);
        return 0;
}
