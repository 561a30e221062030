#pragma once

#include "nfltrctl/client.h"

/* Appends the exact bytes of the answer to @out, and makes @completion hold all of its text. */
int completion_fetch_answer(Client *hub, Json *completion, Buffer *out, Error *error);
/* A heading, the error if any, and the answer. */
void completion_print(Json *completion, Bytes answer);
/* The answer alone, for scripts. The rest goes to standard error. */
void completion_print_bare(Json *completion, Bytes answer);
int completion_exit_status(Json *completion);
char *usage_describe(Json *usage);
/* With @ends_line, a text that lacks its last newline gets one. */
void print_answer(Bytes answer, bool ends_line);
