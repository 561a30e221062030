/* Credentials lie beside the programs: ~/.cargo/credentials.toml, a Node.js version's etc/npmrc, a Python
 * version's pip.conf. So agents get named parts of a toolchain, and never its whole directory. */

#include "nfltrctl/toolchains.h"
#include "base/fs.h"
#include "base/parse.h"
#include "base/program.h"
#include "base/text.h"
#include "nfltrctl/cli.h"
#include "nfltrctl/drop-in.h"
#include "nfltrctl/paths.h"

/* First among the drop-ins, so that the operator's override it. */
#define DROP_IN "00-toolchains.conf"
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define PYTHON_PARTS "{bin,include,lib,lib64,pyvenv.cfg}"
/* Neither ReadOnlyPaths= nor PATH can hold these. */
#define SEPARATORS WHITESPACE ":"

typedef struct Search {
        const ConfigFile *node;
        Buffer text;
        char **path;
} Search;

static void search_done(Search *s) {
        buffer_done(&s->text);
        strv_free(s->path);
}

static char *locate(const char *variable, const char *in_home) {
        const char *value = variable ? strempty(getenv(variable)) : "";

        return value[0] == '/' ? xstrdup(value) : xasprintf("%s/%s", strempty(getenv("HOME")), in_home);
}

static char **find(const char *root, const char *pattern) {
        _cleanup_strv_ char **matches = paths_matching(root, pattern);
        char **found = NULL;

        STRV_FOREACH(match, matches) {
                if (strpbrk(*match, SEPARATORS))
                        print_note("Agents cannot be given %s, whose name has a space or a colon.", *match);
                else if (access(*match, F_OK) >= 0)
                        strv_add(&found, *match);
        }
        return found;
}

/* Returns whether there was anything to show. */
static bool show(Search *s, const char *name, const char *root, const char *pattern) {
        _cleanup_strv_ char **paths = find(root, pattern);
        _cleanup_free_ char *list = strv_join(paths, " ");

        STRV_FOREACH(path, paths)
                buffer_printf(&s->text, "ReadOnlyPaths=%s\n", *path);
        if (paths)
                print_note("Agents can read %s: %s", name, list);
        return paths;
}

static void add_to_path(Search *s, const char *root, const char *pattern) {
        _cleanup_strv_ char **directories = find(root, pattern);

        STRV_FOREACH(directory, directories)
                strv_add(&s->path, *directory);
}

/* A drop-in is read after node.conf, and would override it. */
static bool operator_sets(const ConfigFile *node, const char *variable) {
        STRV_FOREACH(line, node->lines) {
                _cleanup_free_ char *value = NULL;
                char key[NAME_SIZE];

                if (parse_pair(*line, key, &value) >= 0 && strcaseeq(key, "AgentEnvironment") &&
                    strv_lookup((char *[]) { value, NULL }, variable))
                        return true;
        }
        return false;
}

static void set(Search *s, const char *variable, const char *value) {
        if (operator_sets(s->node, variable)) {
                print_note("Agents keep the %s that you gave them, in place of %s", variable, value);
                return;
        }
        buffer_printf(&s->text, "AgentEnvironment=%s=%s\n", variable, value);
        print_note("Agents get %s=%s", variable, value);
}

/* CARGO_HOME stays unset, so that cargo downloads into the agent's own home. */
static void add_rust(Search *s) {
        _cleanup_free_ char *cargo = locate("CARGO_HOME", ".cargo"),
                            *rustup = locate("RUSTUP_HOME", ".rustup");

        if (show(s, "cargo", cargo, "bin"))
                add_to_path(s, cargo, "bin");
        if (show(s, "rustup", rustup, "{settings.toml,toolchains}"))
                set(s, "RUSTUP_HOME", rustup);
}

/* The version that the caller uses, else the newest that nvm's default allows, else the newest. */
static const char *choose_node(const char *nvm, char **versions) {
        _cleanup_free_ char *in_use = find_executable("node", strempty(getenv("PATH")));
        _cleanup_free_ char *alias_path = xasprintf("%s/alias/default", nvm);
        _cleanup_buffer_ Buffer alias = {};
        const char *best = NULL;
        int best_rank = -1;

        (void) read_file(alias_path, KIB, &alias);
        _cleanup_free_ char *wanted = text_trimmed(buffer_string(&alias));

        STRV_FOREACH(version, versions) {
                const char *program = startswith(strempty(in_use), *version);
                const char *rest = startswith(basename(*version) + 1, wanted + (wanted[0] == 'v'));
                int rank = rest && (rest[0] == '\0' || rest[0] == '.');

                if (program && program[0] == '/')
                        return *version;
                if (!best || rank > best_rank || (rank == best_rank && strverscmp(*version, best) > 0)) {
                        best = *version;
                        best_rank = rank;
                }
        }
        return best;
}

static void add_nvm(Search *s) {
        _cleanup_free_ char *nvm = locate("NVM_DIR", ".nvm");
        _cleanup_strv_ char **versions = find(nvm, "versions/node/v*");
        const char *version = choose_node(nvm, versions);

        if (version && show(s, "nvm", version, "{bin,include,lib}"))
                add_to_path(s, version, "bin");
}

static void add_pyenv(Search *s) {
        _cleanup_free_ char *pyenv = locate("PYENV_ROOT", ".pyenv");

        if (show(s, "pyenv", pyenv, "{bin,libexec,pyenv.d,shims,version,versions/*/" PYTHON_PARTS "}")) {
                add_to_path(s, pyenv, "{shims,bin}");
                set(s, "PYENV_ROOT", pyenv);
        }
}

/* With what pipx, uv and `pip install --user` link to or import from there. */
static void add_local(Search *s) {
        _cleanup_free_ char *local = locate(NULL, ".local");

        if (!show(s, "your programs", local, "bin"))
                return;
        add_to_path(s, local, "bin");
        show(s, "pipx and uv", local,
             "{pipx/venvs,share/pipx/venvs,share/uv/python,share/uv/tools}/*/" PYTHON_PARTS);
        if (show(s, "your Python packages", local, "lib/python*"))
                set(s, "PYTHONUSERBASE", local);
}

int toolchains_share(const ConfigFile *node, Error *error) {
        _cleanup_free_ char *directory = xasprintf("%s.d", node->path);
        _cleanup_(search_done) Search s = { node };

        add_rust(&s);
        add_nvm(&s);
        add_pyenv(&s);
        add_local(&s);
        if (s.text.size == 0)
                return drop_in_update(directory, DROP_IN, NULL, error);

        strv_add(&s.path, SYSTEM_PATH);
        _cleanup_free_ char *path = strv_join(s.path, ":");
        set(&s, "PATH", path);

        _cleanup_free_ char *text =
                xasprintf("# `nfltrctl setup` rewrites this file.\n%s", buffer_string(&s.text));
        print_note("These settings are in %s/" DROP_IN ". Try them with `nfltrctl node exec -- COMMAND`.",
                   directory);
        return drop_in_update(directory, DROP_IN, text, error);
}
