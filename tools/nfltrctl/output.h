#pragma once

#include <stdio.h>

#include "base/json.h"

void print_json(Json *value);
/* Byte for byte, except that a terminal gets control characters spelled out. */
void print_text(FILE *file, Bytes text);
/* For people, on standard error. Safe for text from elsewhere. */
void print_note(const char *format, ...) _printf_(1, 2);
/* Before printing a secret: a shell creates the file of a redirection for everyone to read. */
void keep_output_private(void);
int flush_output(Error *error);
