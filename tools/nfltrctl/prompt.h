#pragma once

#include "nfltrctl/cli.h"

/* Asking the person at the terminal. */

#define TOKEN_QUESTION "Paste the token (it is not shown): "

/* A line from the terminal, trimmed. NULL at the end of the input. */
char *prompt_line(const char *prompt);
/* Whether @line, which may be NULL, is @word or its first letter. */
bool is_word(const char *line, const char *word);

/* Like cli_read_operand(), but for - on a terminal it asks, and takes one line without showing it. */
int prompt_secret(const char *operand, const char *what, const char *question, Buffer *out, Error *error);
