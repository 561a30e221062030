#include "nfltrctl/help.h"
#include "base/alloc.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/verbs.h"

#define OPTION_HELP_COLUMN 34
#define VERB_HELP_COLUMN 19

static void print_options(const char *heading, const Option *options, size_t n) {
        if (n > 0)
                printf("\n%s:\n", heading);

        for (const Option *o = options; o < options + n; o++) {
                _cleanup_free_ char *left = xasprintf("--%s %s", o->name, strempty(o->argument));

                printf(o->letter ? "  -%c, " : "      ", o->letter);
                printf("%-27s ", left);
                print_indented(OPTION_HELP_COLUMN, o->help);
        }
}

static void print_all_options(const Verb *verb) {
        OptionTable table;

        collect_options(verb, &table);
        print_options("Options", table.entries, table.n_own);
        print_options("Options of every command", table.entries + table.n_own, table.n - table.n_own);
}

void help_print_verb(const Verb *verb) {
        printf("Usage: nfltrctl %s [OPTION...] %s\n\n%s.\n%s%s", verb->name, verb->operands, verb->summary,
               verb->details ? "\n" : "", strempty(verb->details));
        print_all_options(verb);
}

static void print_summary(const Verb *verb) {
        printf("  %-*s", VERB_HELP_COLUMN - 2, verb->name);
        print_indented(VERB_HELP_COLUMN, verb->summary);
}

void help_print_group(const Verb *const *known, const char *group) {
        printf("Commands:\n");
        for (; *known; known++)
                if (verb_second_word(*known, group))
                        print_summary(*known);
        printf("\n`nfltrctl %s COMMAND --help` tells more.\n", group);
}

void help_print_all(const Verb *const *known) {
        printf("Usage: nfltrctl [OPTION...] [COMMAND]\n\n"
               "Runs coding agents on your own machines, and gives you each result once.\n");

        for (; *known; known++) {
                if (verb_heading(*known))
                        printf("\n%s:\n", verb_heading(*known));
                print_summary(*known);
        }

        print_all_options(NULL);
        printf("\n`nfltrctl COMMAND --help` tells more.\n\n"
               "Exit status: 0 done, 1 a turn failed or was cancelled, 2 bad usage, 3 refused,\n"
               "4 timed out, 5 a daemon is unreachable.\n");
}
