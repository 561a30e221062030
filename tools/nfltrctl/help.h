#pragma once

#include "nfltrctl/cli.h"

void help_print_verb(const Verb *verb);
/* Those whose first word is @group, such as "node". */
void help_print_group(const Verb *const *known, const char *group);
void help_print_all(const Verb *const *known);
