#include "nfltrctl/verbs.h"

int main(int argc, char **argv) {
        _cleanup_(cli_done) Cli cli = {};
        Error error = {};

        int r = cli_parse(&cli, verbs, argc, argv, &error);
        if (r > 0)
                r = cli.verb->run(&cli, &error);
        return r >= 0 && flush_output(&error) >= 0 ? r : cli_report(&cli, &error);
}
