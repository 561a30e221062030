#pragma once

#include "agent/process.h"
#include "agent/spool.h"

typedef struct Turn Turn;

/* One way of doing the work. */
typedef struct Harness {
        /* NULL for a step that only prepares the workspace. */
        const char *name;
        /* Starts the process. The prompt is gone afterwards. */
        int (*start)(Turn *turn, Error *error);
        void (*on_output)(Turn *turn, Bytes data, usec_t now);
        /* Optional. Takes standard error instead of the log. */
        void (*on_errors)(Turn *turn, Bytes data, usec_t now);
        /* Optional. Does what is due, and returns when to be called again. */
        usec_t (*on_time)(Turn *turn, usec_t now);
        /* Optional. Hands the live session a message, whose id is new. */
        void (*steer)(Turn *turn, const char *id, Bytes text);
        /* Optional. The owner has decided on a paused tool call. */
        void (*take_verdict)(Turn *turn, const Worker__Verdict *verdict);
        /* Asks the process to end. It is killed a little later. */
        void (*stop)(Turn *turn);
        /* Every process has ended and all output is read. Decides the turn, and frees harness_data. */
        void (*finish)(Turn *turn);
} Harness;

extern const Harness claude_harness, shell_harness, command_harness, monitor_harness;

/* Runs the prompt from a file. script_finish() deletes that, frees its path, and decides the turn. */
int script_start(Turn *turn, char **ret_path, Error *error);
void script_finish(Turn *turn, char *path, const char *subject);

/* Takes every credential for the model out of @environment, which tools inherit and can read in /proc. */
void claude_hide_credentials(char **environment);

/* What the worker's loop and the harness share. */
struct Turn {
        const Worker__Job *job;
        const Harness *harness;
        void *harness_data;

        int command_fd;
        Spool spool;
        Process process;
        bool is_output_paused;
        Buffer error_tail;
        Usage usage;
        Remains remains;

        bool decided;
        Worker__State state;
        Error error;
        usec_t kill_at;
};

/* The first decision stands, and starts the time that the harness has left. The turn completed if @error
 * has no code. Returns whether this was the first. */
bool turn_decide(Turn *turn, const Error *error);
/* These decide the turn and stop the harness. */
void turn_fail(Turn *turn, const Error *error);
/* As cancelled, except that node_lost is a failure. */
void turn_cancel(Turn *turn, ErrorCode reason, const char *message);
/* Fails the turn, quoting how the harness ended and the last of its standard error. */
void turn_fail_with_exit(Turn *turn, ErrorCode code, const char *subject, const char *circumstance);
/* The usual Harness.stop. */
void turn_terminate(Turn *turn);
/* Of a decided turn. It has not completed, and now fails, unless its whole output is recorded. */
bool turn_has_completed(Turn *turn);

/* Of a decided turn, which no command can change. The node kills a worker that leaves its FIFO unread for a
 * minute, so whatever takes long calls this. */
void turn_discard_commands(Turn *turn);

void turn_on_error_output(Turn *turn, Bytes data);
/* Records the outcome. */
int turn_finish(Turn *turn);

/* What every harness gets: our own environment, the operator's, and NFLTR_AGENT_ID. */
char **turn_environment(const Turn *turn);
void environment_set(char ***environment, const char *key, const char *value);
void environment_unset(char **environment, const char *key);

/* A line for the journal, which more people may read than may see the task. So it must never hold a prompt,
 * a command or any output. */
void journal_note(const Turn *turn, const char *format, ...) _printf_(2, 3);
