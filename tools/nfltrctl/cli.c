#include <getopt.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/node-config.h"
#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/cli.h"
#include "nfltrctl/terminal.h"

#define FIRST_LONG_OPTION 256
#define OPTION_HELP_COLUMN 34
#define VERB_HELP_COLUMN 23

const Option global_options[] = {
        { "json", NULL, "Print JSON, errors too" },
        { "user", NULL, "Use your own user units" },
        { "system", NULL, "Use the system's units" },
        { "dir", "DIR", "Use the fleet that `up` runs there (default: $NFLTR_DIR)" },
        { "host", "[USER@]HOST", "Use the daemons of that machine, over SSH", 'H' },
        { "help", NULL, "Show this help", 'h' },
        { "version", NULL, "Show the version" },
        {},
};

void collect_options(const Verb *verb, OptionTable *table) {
        *table = (OptionTable) {};

        for (const Option *o = verb ? verb->options : NULL; o && o->name; o++)
                table->entries[table->n++] = *o;
        for (const Setting *s = node_settings; verb && verb->takes_node_options && s->key; s++)
                if (s->option)
                        table->entries[table->n++] = (Option) { s->option, s->argument, s->help };

        table->n_own = table->n;
        for (const Option *o = global_options; o->name; o++)
                table->entries[table->n++] = *o;
}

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

static void print_help(const Verb *verb, const Verb *const *verbs) {
        OptionTable table;

        if (verb)
                printf("Usage: nfltrctl %s [OPTION...] %s\n\n%s.\n%s%s", verb->name, verb->operands,
                       verb->summary, verb->details ? "\n" : "", strempty(verb->details));
        else
                printf("Usage: nfltrctl [OPTION...] [COMMAND]\n\n"
                       "Runs coding agents on your own machines, and gives you each result "
                       "once.\n\nCommands:\n");

        for (; !verb && *verbs; verbs++) {
                _cleanup_free_ char *left = xasprintf("%s %s", (*verbs)->name, (*verbs)->operands);

                printf("  %-20s ", left);
                print_indented(VERB_HELP_COLUMN, (*verbs)->summary);
        }

        collect_options(verb, &table);
        print_options("Options", table.entries, table.n_own);
        print_options("Options of every command", table.entries + table.n_own, table.n - table.n_own);
        if (!verb)
                printf("\n`nfltrctl COMMAND --help` tells more.\n\n"
                       "Exit status: 0 done, 1 a turn failed or was cancelled, 2 bad usage, 3 refused,\n"
                       "4 timed out, 5 a daemon is unreachable.\n");
}

/* Without a verb it stops at the first operand, which is where the verb starts. */
static int parse_options(Cli *cli, int argc, char **argv, Error *error) {
        struct option longs[OPTIONS_MAX + 1] = {};
        char letters[2 * OPTIONS_MAX + 3] = "";
        OptionTable table;
        int c, r = 0;

        collect_options(cli->verb, &table);
        char *end = stpcpy(letters, cli->verb ? ":" : "+:");
        for (size_t i = 0; i < table.n; i++) {
                const Option *o = &table.entries[i];

                longs[i] = (struct option) { o->name, o->argument != NULL, NULL,
                                             o->letter ?: FIRST_LONG_OPTION + (int) i };
                if (o->letter)
                        *end++ = o->letter;
                if (o->letter && o->argument)
                        *end++ = ':';
        }

        /* It carries on after a mistake, so that a later --json shapes the error. */
        optind = 0;
        while ((c = getopt_long(argc, argv, letters, longs, NULL)) >= 0) {
                size_t i = 0;

                while (i < table.n && longs[i].val != c)
                        i++;
                if (i < table.n)
                        strv_take(&cli->options, xasprintf("%s=%s", longs[i].name, optarg ?: "yes"));
                else if (r == 0)
                        r = error_set(error, ERROR_INVALID_ARGUMENT, "%.60s %s. Try `nfltrctl %s%s--help`.",
                                      argv[optind - 1], c == ':' ? "needs a value" : "is not an option here",
                                      cli->verb ? cli->verb->name : "", cli->verb ? " " : "");
        }

        cli->json = cli_option(cli, "json");
        return r;
}

int match_verb(const Verb *verb, char **words) {
        const char *rest = startswith(verb->name, words[0]);

        if (rest && *rest == ' ' && words[1] && streq(rest + 1, words[1]))
                return 2;
        return rest && *rest == '\0';
}

static int unknown_verb(const Verb *const *verbs, const char *word, Error *error) {
        _cleanup_buffer_ Buffer endings = {};

        for (; *verbs; verbs++) {
                const char *rest = startswith((*verbs)->name, word);

                if (rest && *rest == ' ')
                        buffer_printf(&endings, "%s%s", endings.size > 0 ? "," : "", rest);
        }

        if (endings.size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "There is no command %.60s. Try `nfltrctl --help`.", word);
        return error_set(error, ERROR_INVALID_ARGUMENT, "%s is not a whole command. Add one of:%s.", word,
                         buffer_string(&endings));
}

/* Returns 0 if help was all that was wanted. */
static int cli_parse(Cli *cli, const Verb *const *verbs, int argc, char **argv, Error *error) {
        int n_words = 0;

        assert(verbs[0]);
        *cli = (Cli) {};
        if (parse_options(cli, argc, argv, error) < 0)
                return -EINVAL;

        cli->operands = argv + optind;
        for (const Verb *const *verb = verbs; *cli->operands && *verb && n_words == 0; verb++)
                if ((n_words = match_verb(*verb, cli->operands)) > 0)
                        cli->verb = *verb;

        if (cli->verb) {
                char **rest = cli->operands + n_words - 1;

                if (parse_options(cli, (int) strv_length(rest), rest, error) < 0)
                        return -EINVAL;
                cli->operands = rest + optind;
        }

        if (cli_option(cli, "version")) {
                puts("nfltr " NFLTR_VERSION);
                return 0;
        }
        if (cli_option(cli, "help") || (!cli->verb && streq(strempty(*cli->operands), "help"))) {
                print_help(cli->verb, verbs);
                return 0;
        }
        if (!cli->verb && *cli->operands)
                return unknown_verb(verbs, *cli->operands, error);

        cli->verb = cli->verb ?: verbs[0];

        size_t n = strv_length(cli->operands);
        if (n < cli->verb->n_operands_min || n > cli->verb->n_operands_max)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Too %s. Usage: nfltrctl %s [OPTION...] %s",
                                 n < cli->verb->n_operands_min ? "few arguments" :
                                                                 "many arguments; quote what has spaces",
                                 cli->verb->name, cli->verb->operands);
        return 1;
}

void cli_done(Cli *cli) {
        strv_free(cli->options);
}

const char *cli_option(const Cli *cli, const char *name) {
        return strv_lookup(cli->options, name);
}

int cli_duration(const Cli *cli, const char *name, usec_t *value, Error *error) {
        const char *text = cli_option(cli, name);

        if (text && parse_duration(text, value) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--%s takes a duration such as 30s, 10m or 7d.", name);
        return 0;
}

void cli_set_request_id(const Cli *cli, Json *arguments) {
        const char *given = cli_option(cli, "request-id");
        char made[RANDOM_ID_SIZE];

        random_id_make(made);
        json_set_string(arguments, "request_id", isempty(given) ? made : given);
}

int cli_exit_status(ErrorCode code) {
        switch (code) {
        case ERROR_NONE:
                return EXIT_SUCCESS;
        case ERROR_INVALID_ARGUMENT:
                return EXIT_USAGE;
        case ERROR_MAX_RUNTIME_EXCEEDED:
                return EXIT_TIMEOUT;
        case ERROR_DAEMON_UNREACHABLE:
        case ERROR_STREAM_ERROR:
                return EXIT_UNREACHABLE;
        default:
                return error_info(code)->flags & RETRY_SAFE ? EXIT_REFUSED : EXIT_TURN_FAILED;
        }
}

int cli_report(const Cli *cli, const Error *error) {
        _cleanup_json_ Json *json = json_new_error(error);

        if (cli->json)
                print_json(json);
        else
                print_note("nfltrctl: %s", error->message);
        (void) fflush(stdout);
        return cli_exit_status(error->code);
}

int cli_main(int argc, char **argv, const Verb *const *verbs, int (*run)(const Cli *cli, Error *error)) {
        _cleanup_(cli_done) Cli cli = {};
        Error error = {};

        int r = cli_parse(&cli, verbs, argc, argv, &error);
        if (r > 0)
                r = (run ?: cli.verb->run)(&cli, &error);
        return r >= 0 && flush_output(&error) >= 0 ? r : cli_report(&cli, &error);
}

int cli_require_local(const Cli *cli, Error *error) {
        if (!cli_option(cli, "host"))
                return 0;
        return error_set(
                error, ERROR_INVALID_ARGUMENT,
                "`%s` works on the machine where it runs, so it takes no -H. Run `ssh HOST nfltrctl %s`.",
                cli->verb->name, cli->verb->name);
}

int cli_layout(const Cli *cli, const char *daemon, Layout *ret, Error *error) {
        const char *directory = cli_option(cli, "dir");

        if (cli_require_local(cli, error) < 0)
                return -EINVAL;
        if (!!directory + !!cli_option(cli, "user") + !!cli_option(cli, "system") > 1)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give only one of --user, --system and --dir.");
        if (cli_option(cli, "user") || cli_option(cli, "system"))
                return layout_init(ret, cli_option(cli, "user") ? SCOPE_USER : SCOPE_SYSTEM, NULL, error);
        if (directory || !isempty(getenv("NFLTR_DIR")))
                return layout_init(ret, SCOPE_DIRECTORY, directory ?: getenv("NFLTR_DIR"), error);
        if (!daemon)
                return layout_init(ret, geteuid() == 0 ? SCOPE_SYSTEM : SCOPE_USER, NULL, error);

        if (layout_init(ret, SCOPE_USER, NULL, error) >= 0) {
                _cleanup_free_ char *config = layout_config_path(ret, daemon);

                if (access(config, F_OK) >= 0)
                        return 0;
                layout_done(ret);
        }
        return layout_init(ret, SCOPE_SYSTEM, NULL, error);
}

int cli_read_operand(const char *operand, size_t size_max, const char *what, Buffer *out, Error *error) {
        int r = 0;

        if (streq(operand, "-"))
                r = read_all(STDIN_FILENO, size_max, out);
        else
                buffer_append(out, bytes_from_string(operand));
        if (r == -EFBIG)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "The %s is too large: the limit is %zu bytes.",
                                 what, size_max);
        if (r < 0)
                return error_set_errno(error, r, "Cannot read the %s: %m", what);

        Bytes text = buffer_bytes(out);
        if (!text_is_utf8(text) || memchr(text.data, '\0', text.size))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The %s is not UTF-8 text. Save it as UTF-8.", what);

        buffer_consume(out, text.size - text_skip_bom(text).size);
        return 0;
}

int cli_set_text(Json *arguments, const char *key, const char *operand, const char *what, Error *error) {
        _cleanup_buffer_ Buffer text = {};

        int r = cli_read_operand(operand, PROMPT_SIZE_MAX, what, &text, error);
        if (r >= 0)
                json_set(arguments, key, json_new_text(buffer_bytes(&text)));
        return r;
}

void print_json(Json *value) {
        _cleanup_free_ char *escaped = isatty(STDOUT_FILENO) ? json_format_for_bus(value) : NULL;

        puts(escaped ?: json_format(value));
}

void print_text(FILE *file, Bytes text) {
        _cleanup_buffer_ Buffer printable = {};

        if (isatty(fileno(file))) {
                text_append_printable(&printable, text);
                text = buffer_bytes(&printable);
        }
        (void) fwrite(text.data, 1, text.size, file);
}

void print_note(const char *format, ...) {
        _cleanup_buffer_ Buffer printable = {};
        char note[2 * ERROR_SIZE_MAX];
        va_list ap;

        va_start(ap, format);
        vsnprintf(note, sizeof(note), format, ap);
        va_end(ap);

        text_append_printable(&printable, bytes_from_string(note));
        (void) fflush(stdout);
        fprintf(stderr, "%s\n", buffer_string(&printable));
}

void keep_output_private(void) {
        struct stat st;

        if (fstat(STDOUT_FILENO, &st) >= 0 && S_ISREG(st.st_mode) && fchmod(STDOUT_FILENO, 0600) < 0)
                print_note("Cannot keep other users from reading the output: %m.");
}

int flush_output(Error *error) {
        if (fflush(stdout) != 0 || ferror(stdout))
                return negative(error_set_full(error, ERROR_INTERNAL, EIO, "Cannot write the output: %s.",
                                               strerror(errno)));
        return 0;
}
