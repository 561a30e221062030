#pragma once

#include "nfltrctl/cli.h"

/* The command line by which another program runs @verb of this nfltrctl, with those options of @cli that
 * choose the daemons or that @verb takes. Returns NULL and an error if this program cannot be found. */
char **self_command(const Cli *cli, const Verb *verb, Error *error);
/* Becomes our program of that name, with the same command line. It returns only if that fails. */
int hand_over(const Cli *cli, const char *name, Error *error);
/* @words, quoted for a shell. */
char *shell_line(char *const *words);
