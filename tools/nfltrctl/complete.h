#pragma once

#include "nfltrctl/cli.h"

/* For the shells. Prints what the last of @words can become, as lines of CANDIDATE, a tab and a description,
 * or else the line ":files" or ":directories". For --option=VALUE, the candidates are values. */
int complete(const Verb *const *verbs, char **words);
