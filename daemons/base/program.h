#pragma once

#include <sys/types.h>

#include "base/macro.h"

#define SPAWN_FDS 4
/* In Program.fds: the descriptor stays as we have it, or is /dev/null. */
#define FD_INHERIT (-1)
#define FD_NULL (-2)

typedef struct Program {
        char *const *argv;
        /* Optional: in place of ours. */
        char *const *environment;
        const char *directory;
        /* What become its descriptors 0 to 3. */
        int fds[SPAWN_FDS];
        bool searches_path;
        /* It leads a session, and inherits neither a higher descriptor nor an ignored signal. */
        bool is_detached;
} Program;

/* It starts with no signal blocked, and SIGPIPE is fatal to it. */
int program_spawn(const Program *program, pid_t *ret_pid);
/* Waits for it, so a daemon's loop must not use this. */
bool program_succeeds(const Program *program);

/* One of our daemons: beside the running program if it is there, as in a build directory, else installed. */
char *program_path(const char *name);
/* Searches a colon-separated list of directories for an executable. Returns NULL if there is none. */
char *find_executable(const char *name, const char *directories);
