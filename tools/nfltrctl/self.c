#include "nfltrctl/self.h"

char **self_command(const Cli *cli, const Verb *verb, Error *error) {
        char *program = realpath("/proc/self/exe", NULL), **words = NULL;
        const char *directory = cli_option(cli, "dir");

        if (!program) {
                (void) error_set_errno(error, errno, "Cannot find nfltrctl itself: %m");
                return NULL;
        }
        strv_take(&words, program);
        strv_add(&words, verb->name);

        if (directory) {
                _cleanup_free_ char *absolute = realpath(directory, NULL);

                strv_take(&words, xasprintf("--dir=%s", absolute ?: directory));
        } else if (cli_option(cli, "user") || cli_option(cli, "system"))
                strv_add(&words, cli_option(cli, "user") ? "--user" : "--system");

        for (const Option *o = verb->options; o && o->name; o++)
                if (cli_option(cli, o->name))
                        strv_take(&words, xasprintf("--%s=%s", o->name, cli_option(cli, o->name)));
        return words;
}
