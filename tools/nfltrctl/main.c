#include "nfltrctl/complete.h"
#include "nfltrctl/verbs.h"

int main(int argc, char **argv) {
        _cleanup_(cli_done) Cli cli = {};
        Error error = {};

        if (argc > 2 && streq(argv[1], "--complete"))
                return complete(verbs, argv + 2);

        int r = cli_parse(&cli, verbs, argc, argv, &error);
        if (r > 0)
                r = cli.verb->run(&cli, &error);
        return r >= 0 && flush_output(&error) >= 0 ? r : cli_report(&cli, &error);
}
