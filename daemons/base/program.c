#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/program.h"

static void set_attributes(posix_spawnattr_t *attributes, bool is_detached) {
        sigset_t signals;

        sigemptyset(&signals);
        posix_spawnattr_setsigmask(attributes, &signals);

        sigaddset(&signals, SIGPIPE);
        /* sigfillset() leaves out the two signals that glibc reserves, and the child would ignore those. */
        if (is_detached)
                memset(&signals, 0xff, sizeof(signals));
        posix_spawnattr_setsigdefault(attributes, &signals);

        posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                                     (is_detached ? POSIX_SPAWN_SETSID : 0));
}

/* Returns a positive errno, as posix_spawn() does. */
static int add_actions(posix_spawn_file_actions_t *actions, const Program *program) {
        int r = 0;

        for (int i = 0; i < SPAWN_FDS && r == 0; i++)
                if (program->fds[i] == FD_NULL)
                        r = posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
                else if (program->fds[i] >= 0)
                        r = posix_spawn_file_actions_adddup2(actions, program->fds[i], i);
        if (r == 0 && program->is_detached)
                r = posix_spawn_file_actions_addclosefrom_np(actions, SPAWN_FDS);
        if (r == 0 && program->directory)
                r = posix_spawn_file_actions_addchdir_np(actions, program->directory);
        return r;
}

int program_spawn(const Program *program, pid_t *ret_pid) {
        posix_spawn_file_actions_t actions;
        posix_spawnattr_t attributes;

        posix_spawnattr_init(&attributes);
        posix_spawn_file_actions_init(&actions);
        set_attributes(&attributes, program->is_detached);

        typeof(posix_spawn) *spawn = program->searches_path ? posix_spawnp : posix_spawn;
        int r = add_actions(&actions, program);
        if (r == 0)
                r = spawn(ret_pid, program->argv[0], &actions, &attributes, program->argv,
                          program->environment ?: environ);

        posix_spawn_file_actions_destroy(&actions);
        posix_spawnattr_destroy(&attributes);
        return -r;
}

bool program_succeeds(const Program *program) {
        int status;
        pid_t pid = 0;

        return program_spawn(program, &pid) >= 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid &&
               status == 0;
}

char *program_path(const char *name) {
        _cleanup_free_ char *self = realpath("/proc/self/exe", NULL);
        char *sibling = self ? find_executable(name, dirname(self)) : NULL;

        return sibling ?: xasprintf(NFLTR_LIBEXECDIR "/%s", name);
}

char *find_executable(const char *name, const char *directories) {
        _cleanup_strv_ char **list = strv_split(directories, ":");

        STRV_FOREACH(directory, list) {
                _cleanup_free_ char *path = xasprintf("%s/%s", *directory, name);
                struct stat st;

                if (path[0] == '/' && stat(path, &st) >= 0 && S_ISREG(st.st_mode) && access(path, X_OK) >= 0)
                        return TAKE_PTR(path);
        }
        return NULL;
}
