#include <ctype.h>

#include "base/node-config.h"
#include "commands.h"
#include "nfltrctl/verbs.h"

static void print_prose(const char *text) {
        for (bool is_code = false; *text; text++) {
                is_code ^= *text == '`';
                if (!is_code && strchr("*_<[\\", *text))
                        putchar('\\');
                putchar(*text);
        }
}

static void print_option(const Option *o) {
        printf(o->letter ? "- `-%c`, " : "- ", o->letter);
        printf("`--%s%s%s`: ", o->name, o->argument ? " " : "", strempty(o->argument));
        print_prose(o->help);
        puts(".");
}

/* The first verb that has just this option. */
static const Verb *first_with(const Option *option) {
        for (const Verb *const *verb = verbs; *verb; verb++)
                for (const Option *o = (*verb)->options; o && o->name; o++)
                        if (streq(o->name, option->name) && streq(o->help, option->help))
                                return *verb;
        return NULL;
}

/* Options recur, so each is described once. */
static void print_options(const Verb *verb) {
        _cleanup_strv_ char **described = NULL;

        if (verb->options)
                putchar('\n');
        for (const Option *o = verb->options; o && o->name; o++)
                if (first_with(o) == verb)
                        print_option(o);
                else
                        strv_take(&described, xasprintf("`--%s`", o->name));

        _cleanup_free_ char *list = strv_join(described, ", ");
        if (described)
                printf("- %s: as above.\n", list);
}

/* Indented lines are examples. */
static void print_details(const char *details) {
        _cleanup_strv_ char **lines = strv_split(details, "\n");
        bool was_example = false;

        STRV_FOREACH(line, lines) {
                bool is_example = **line == ' ';

                if (EXCHANGE(was_example, is_example) != is_example || line == lines)
                        putchar('\n');
                if (is_example)
                        printf("    %s", *line + strspn(*line, " "));
                else {
                        fputs(**line == '-' ? "\\" : "", stdout);
                        print_prose(*line);
                }
                putchar('\n');
        }
}

static void print_heading(const char *text) {
        printf("\n# COMMANDS: ");
        for (; *text; text++)
                putchar(toupper(*text));
        putchar('\n');
}

static void print_verb(const Verb *verb) {
        printf("\n## %s%s", verb->name, isempty(verb->operands) ? "" : " ");
        print_prose(verb->operands);
        printf("\n\n");
        print_prose(verb->summary);
        printf(".%s\n", verb->takes_node_options ? " It takes the node options below." : "");

        print_details(strempty(verb->details));
        print_options(verb);
}

void print_commands(void) {
        printf("# NAME\n\nnfltrctl - run coding agents on your own machines, and get each result once\n\n"
               "# SYNOPSIS\n\n`nfltrctl` [*OPTION*...] [*COMMAND*] [*ARGUMENT*...]\n\n"
               "# DESCRIPTION\n\nSets up and drives the daemons of **nfltr**(7). It uses your user units if "
               "they are set up, and else the\n"
               "system's. Without a command it runs `%s`.\n\n# OPTIONS\n\n",
               verbs[0]->name);
        for (const Option *o = global_options; o->name; o++)
                print_option(o);

        for (const Verb *const *verb = verbs; *verb; verb++) {
                if (verb_heading(*verb))
                        print_heading(verb_heading(*verb));
                print_verb(*verb);
        }

        printf("\n# NODE OPTIONS\n\nEach writes a key of **nfltr-node.conf**(5).\n\n");
        for (const Setting *s = node_settings; s->key; s++)
                if (s->option)
                        print_option(&(Option) { s->option, s->argument, s->help });

        printf("\n# ENVIRONMENT\n\n"
               "- `NFLTR_DIR`, `NFLTR_KEY_FILE`: the defaults for `--dir` and `--key-file`.\n"
               "- `HTTPS_PROXY`, `NO_PROXY`, `SSL_CERT_FILE`: saved in **nfltr-network.conf**(5) by the "
               "commands that set a machine up.\n"
               "  Those that talk to the relay use them with a key file, and where the caller may read no "
               "such file.\n"
               "- `NO_COLOR`: no colour on a terminal.\n\n"
               "# FILES\n\n"
               "Some commands go on in a program under `/usr/libexec/nfltr`, so that the others need not "
               "load its libraries:\n"
               "`nfltr-api` for TLS and HTTP/2, `nfltr-top` for curses, and `nfltr-pair` for QR codes.\n");

        printf("\n# EXIT STATUS\n\n"
               "- 0: done, and any turn that was waited for completed.\n"
               "- 1: a turn failed or was stopped, or something else went wrong.\n"
               "- 2: bad usage or configuration.\n"
               "- 3: refused, or a turn ended before anything ran.\n"
               "- 4: a turn or a wait timed out.\n"
               "- 5: a daemon is unreachable.\n\n"
               "# SEE ALSO\n\n**nfltr**(7), **nfltr-hub**(8), **nfltr-node**(8), **nfltr-relay**(8)\n");
}
