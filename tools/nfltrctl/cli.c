#include <getopt.h>

#include "base/fs.h"
#include "base/node-config.h"
#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/cli.h"
#include "nfltrctl/help.h"

#define FIRST_LONG_OPTION 256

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

/* For the mistake that getopt_long() has just found, in @word unless it is a letter among others. */
static int bad_option(const Verb *verb, const struct option *known, bool lacks_value, const char *word,
                      Error *error) {
        _cleanup_free_ char *help =
                xasprintf("Try `nfltrctl %s%s--help`", verb ? verb->name : "", verb ? " " : "");

        while (known->name && known->val != optopt)
                known++;
        if (known->name)
                return error_set(error, ERROR_INVALID_ARGUMENT, "--%s %s value. %s.", known->name,
                                 lacks_value ? "needs a" : "takes no", help);

        return error_set(error, ERROR_INVALID_ARGUMENT, "%.60s is not an option here. %s%s.",
                         optopt ? (char[]) { '-', (char) optopt, '\0' } : word, help,
                         verb && verb->n_operands_max > 0 ?
                                 ", or put -- before arguments that start with a dash" :
                                 "");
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
                        r = bad_option(cli->verb, longs, c == ':', argv[optind - 1], error);
        }

        cli->json = cli_option(cli, "json");
        return r;
}

const char *verb_second_word(const Verb *verb, const char *first) {
        const char *rest = startswith(verb->name, first);

        return rest && *rest == ' ' ? rest + 1 : NULL;
}

int match_verb(const Verb *verb, char **words) {
        const char *second = verb_second_word(verb, words[0]);

        return second && words[1] && streq(second, words[1]) ? 2 : streq(verb->name, words[0]);
}

/* @words start with no verb, but perhaps with the first word of some. */
static int unknown_verb(const Verb *const *verbs, char **words, bool wants_help, Error *error) {
        _cleanup_strv_ char **endings = NULL;

        for (const Verb *const *verb = verbs; *verb; verb++)
                if (verb_second_word(*verb, *words))
                        strv_add(&endings, verb_second_word(*verb, *words));
        if (!endings)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "There is no command %.60s. Try `nfltrctl --help`.", *words);

        if (wants_help || strv_contains(words, "--help") || strv_contains(words, "-h")) {
                help_print_group(verbs, *words);
                return 0;
        }

        _cleanup_free_ char *list = strv_join(endings, ", ");
        if (words[1] && words[1][0] != '-')
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "There is no command %s %.60s. After %s comes one of: %s.", *words,
                                 words[1], *words, list);
        return error_set(error, ERROR_INVALID_ARGUMENT, "%s is not a whole command. Add one of: %s.", *words,
                         list);
}

/* Returns 0 if help was all that was wanted. */
static int cli_parse(Cli *cli, const Verb *const *verbs, int argc, char **argv, Error *error) {
        int n_words = 0;

        assert(verbs[0]);
        *cli = (Cli) {};
        if (parse_options(cli, argc, argv, error) < 0)
                return -EINVAL;

        bool wants_help = argv[optind] && streq(argv[optind], "help");

        cli->operands = argv + optind + wants_help;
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

        wants_help = wants_help || cli_option(cli, "help");
        if (!cli->verb && *cli->operands)
                return unknown_verb(verbs, cli->operands, wants_help, error);
        if (wants_help) {
                if (cli->verb)
                        help_print_verb(cli->verb);
                else
                        help_print_all(verbs);
                return 0;
        }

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

void cli_print_field(const Cli *cli, const char *key, const char *value) {
        _cleanup_json_ Json *result = json_new_object();

        json_set_string(result, key, value);
        if (cli->json)
                print_json(result);
}

void cli_print_value(const Cli *cli, const char *key, const char *value) {
        cli_print_field(cli, key, value);
        if (!cli->json)
                puts(strempty(value));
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
