#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/layout.h"
#include "nfltrctl/output.h"

enum {
        EXIT_TURN_FAILED = 1,
        EXIT_USAGE = 2,
        EXIT_REFUSED = 3,
        EXIT_TIMEOUT = 4,
        EXIT_UNREACHABLE = 5,
};

/* A table of them ends with an empty entry. No @argument makes it a switch. */
typedef struct Option {
        const char *name, *argument, *help;
        char letter;
} Option;

extern const Option global_options[];

typedef struct Verb Verb;

/* One command line, parsed. */
typedef struct Cli {
        const Verb *verb;
        /* NAME=VALUE, in the order given. A switch has the value "yes". */
        char **options;
        /* NULL-terminated. */
        char **operands;
        bool json;
} Cli;

struct Verb {
        /* One word or two. */
        const char *name, *operands, *summary;
        /* Returns an exit status, or a negative number and an error. */
        int (*run)(const Cli *cli, Error *error);
        unsigned n_operands_min, n_operands_max;
        const Option *options;
        bool takes_node_options;
        const char *details;
};

#define OPTIONS(...) ((const Option[]) { __VA_ARGS__, {} })
#define HUB_ID_OPTION { "hub-id", "ID", "Work in this hub id rather than the command line's own" }

#define OPTIONS_MAX 48

typedef struct OptionTable {
        Option entries[OPTIONS_MAX];
        size_t n, n_own;
} OptionTable;

/* Those of @verb, which may be NULL, and then those of every command. */
void collect_options(const Verb *verb, OptionTable *table);
/* "drain", for the verb "node drain" and the @first word "node". Otherwise NULL. */
const char *verb_second_word(const Verb *verb, const char *first);
/* Returns how many of @words name the verb, or 0. */
int match_verb(const Verb *verb, char **words);

/* @verbs is NULL-terminated, and its first is the default. @run, unless NULL, stands in for the verb's own.
 */
int cli_main(int argc, char **argv, const Verb *const *verbs, int (*run)(const Cli *cli, Error *error));
void cli_done(Cli *cli);

/* The last value given, or NULL. */
const char *cli_option(const Cli *cli, const char *name);
/* Leaves *@value alone if the option is not given. */
int cli_duration(const Cli *cli, const char *name, usec_t *value, Error *error);
/* That of --request-id, or a new one. With an id, the call can be repeated if the hub restarts under it. */
void cli_set_request_id(const Cli *cli, Json *arguments);
/* With --json, prints an object of that one member. */
void cli_print_field(const Cli *cli, const char *key, const char *value);
/* The same, and otherwise the value alone, so that $(…) catches it. */
void cli_print_value(const Cli *cli, const char *key, const char *value);

int cli_exit_status(ErrorCode code);
/* Prints the error, and returns its exit status. */
int cli_report(const Cli *cli, const Error *error);

/* Refuses -H, as cli_layout() does. */
int cli_require_local(const Cli *cli, Error *error);
/* Where @daemon is: as the options or NFLTR_DIR say, else among the caller's user units if it is set up
 * there, else the system's. With a NULL @daemon, where a new one would go. */
int cli_layout(const Cli *cli, const char *daemon, Layout *ret, Error *error);

/* The operand itself, or standard input if it is "-". */
int cli_read_operand(const char *operand, size_t size_max, const char *what, Buffer *out, Error *error);
/* The same for a prompt or the like, as a tool's argument. */
int cli_set_text(Json *arguments, const char *key, const char *operand, const char *what, Error *error);
