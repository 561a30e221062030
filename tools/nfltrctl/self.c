#include "nfltrctl/self.h"
#include "base/program.h"

char **self_command(const Cli *cli, const Verb *verb, Error *error) {
        char *program = realpath("/proc/self/exe", NULL), **words = NULL;
        const char *directory = cli_option(cli, "dir"), *host = cli_option(cli, "host");

        if (!program) {
                (void) error_set_errno(error, errno, "Cannot find nfltrctl itself: %m");
                return NULL;
        }
        strv_take(&words, program);
        strv_add(&words, verb->name);

        if (host)
                strv_take(&words, xasprintf("--host=%s", host));
        if (directory) {
                _cleanup_free_ char *absolute = host ? NULL : realpath(directory, NULL);

                strv_take(&words, xasprintf("--dir=%s", absolute ?: directory));
        } else if (cli_option(cli, "user") || cli_option(cli, "system"))
                strv_add(&words, cli_option(cli, "user") ? "--user" : "--system");

        for (const Option *o = verb->options; o && o->name; o++)
                if (cli_option(cli, o->name))
                        strv_take(&words, xasprintf("--%s=%s", o->name, cli_option(cli, o->name)));
        return words;
}

int hand_over(const Cli *cli, const char *name, Error *error) {
        _cleanup_strv_ char **verb = strv_split(cli->verb->name, " "), **argv = NULL;
        OptionTable table;

        strv_take(&argv, program_path(name));
        STRV_FOREACH(word, verb)
                strv_add(&argv, *word);

        collect_options(cli->verb, &table);
        STRV_FOREACH(pair, cli->options)
                for (const Option *o = table.entries; o < table.entries + table.n; o++)
                        if (strv_lookup((char *[]) { *pair, NULL }, o->name))
                                strv_take(&argv, xasprintf("--%s", o->argument ? *pair : o->name));

        strv_add(&argv, "--");
        STRV_FOREACH(operand, cli->operands)
                strv_add(&argv, *operand);

        execv(argv[0], argv);
        return error_set_errno(error, errno, "Cannot run %s: %m. Reinstall nfltr.", argv[0]);
}

char *shell_line(char *const *words) {
        Buffer line = {};

        STRV_FOREACH(word, words) {
                buffer_printf(&line, word == words ? "'" : " '");
                for (const char *p = *word; *p; p++)
                        buffer_printf(&line, *p == '\'' ? "'\\''" : "%c", *p);
                buffer_printf(&line, "'");
        }
        return buffer_take_string(&line);
}
