#pragma once

#include <sys/types.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"

/* Where a process finds Invocation.secret. */
#define SECRET_FD 3

typedef struct Invocation {
        char **argv, **environment;
        /* Standard input is a pipe if this is set, and the worker's own /dev/null otherwise. */
        bool has_input;
        /* Standard input and output are sockets, which no other process can open through /proc. */
        bool is_private;
        /* If set, it can be read once from SECRET_FD. */
        const char *secret;
        /* Instead of argv: runs in a copy of the worker, which fails if it returns a negative number. */
        int (*function)(void *userdata);
        void *userdata;
} Invocation;

/* The harness: the leader of a session, and our non-blocking ends of its pipes. */
typedef struct Process {
        pid_t pid;
        bool exited;
        int status;
        /* When a signal stopped it, on CLOCK_BOOTTIME. 0 unless it is stopped now. */
        usec_t stopped_at;
        int input_fd, output_fd, error_fd;

        /* Yet to be written. With input_ends set, end-of-file follows it. */
        Buffer input;
        bool input_ends;
        uint64_t oom_kills_before;
} Process;

#define PROCESS_INIT ((Process) { .input_fd = -1, .output_fd = -1, .error_fd = -1 })

int process_start(Process *process, const Invocation *invocation, Error *error);
/* Closes the pipes, and makes it ready for another start. */
void process_done(Process *process);
/* Writes as much of the input as the pipe takes. */
void process_write(Process *process);
void process_close_input(Process *process);

bool process_group_lives(const Process *process);
void process_signal_group(const Process *process, int signal);

/* Collects every child that has ended, orphans too. Returns whether any is left. */
bool process_reap(Process *process);
/* Returns whether it exited in time. */
bool process_wait(Process *process, usec_t timeout);
/* Kills and collects all our descendants. Fails if one does not die in time. */
int process_kill_all(Process *process);

/* "exited with status 3" */
char *process_describe_exit(const Process *process);
/* Whether SIGKILL ended it, and the kernel has killed for lack of memory since it started. */
bool process_ran_out_of_memory(const Process *process);
