#pragma once

#include "nfltrctl/cli.h"

/* The command line by which another program runs @verb of this nfltrctl, with those options of @cli that
 * choose the daemons or that @verb takes. Returns NULL and an error if this program cannot be found. */
char **self_command(const Cli *cli, const Verb *verb, Error *error);
/* @words, quoted for a shell. */
char *shell_line(char *const *words);
