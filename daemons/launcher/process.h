#pragma once

#include <sys/types.h>

#include "base/macro.h"

typedef struct ProcessStatus {
        pid_t parent;
        /* In clock ticks since boot. */
        uint64_t start_time;
} ProcessStatus;

/* Parses /proc/PID/stat. */
int process_status_parse(const char *text, ProcessStatus *ret);
int process_status_read(pid_t pid, ProcessStatus *ret);

/* A running turn: its first process, and the signal to it that ends them all. */
typedef struct Turn {
        unsigned number;
        int pidfd, signal;
} Turn;

/* Writes into the agent's @directory what a later launcher needs to find the turn again. */
int turn_record(const char *directory, unsigned number, pid_t pid, int signal);
int turn_record_parse(const char *text, unsigned *ret_number, pid_t *ret_pid, int *ret_signal);
/* Returns 1 if the recorded turn still runs, 0 if not, or a negative errno. */
int turn_find(const char *directory, Turn *ret);
/* turn->pidfd becomes readable once every process is gone. */
int turn_kill(const Turn *turn);
void turn_done(Turn *turn);

/* Closes every descriptor from 3 up that is not in @keep, where negative ones are ignored. */
void close_other_fds(const int *keep, size_t n_keep);
/* Gives every signal its default action, and blocks none. */
void reset_signals(void);
