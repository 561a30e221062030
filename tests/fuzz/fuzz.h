#pragma once

#include "base/bytes.h"

/* Each fuzz-NAME.c defines these two. fuzz() aborts if a promise is broken. */
void fuzz(Bytes input);
/* Calls fuzz_add_seed() for each input that the search starts from. */
void fuzz_make_seeds(void);

void fuzz_add_seed(Bytes seed);
/* With " for each ', which keeps JSON readable. */
void fuzz_add_text(const char *text);
/* A file that holds @input, at its start. Each call gives the same one. */
int fuzz_file(Bytes input);
/* An empty directory that is removed at exit. Each call gives the same one. */
const char *fuzz_directory(void);
/* Takes a line from @input, and gives it up to its first NUL. */
char *fuzz_line(Bytes *input);
/* @input up to its first NUL. */
char *fuzz_string(Bytes input);
