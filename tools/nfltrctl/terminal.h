#pragma once

#include <stdio.h>

#include "base/macro.h"

typedef enum Style {
        STYLE_PLAIN,
        STYLE_HEADING,
        STYLE_FAINT,
        STYLE_GOOD,
        STYLE_BUSY,
        STYLE_WARNING,
        STYLE_BAD,
        _STYLE_MAX,
} Style;

/* A terminal that understands escape sequences. */
bool terminal_is_capable(FILE *file);
/* The same, unless NO_COLOR is set. */
bool terminal_has_colour(FILE *file);
/* SIZE_MAX if @file is no terminal. */
size_t terminal_width(FILE *file);

/* For the status of an agent or the state of a node. */
Style style_of_state(const char *state);
/* @text must be printable. The style is left out where there is no colour. */
void print_styled(FILE *file, Style style, const char *text);

/* How many columns printable @text takes. */
size_t text_width(const char *text);
/* How many bytes of printable @text fit into @width columns. */
size_t text_fitting_size(const char *text, size_t width);
/* Any @text as one printable line of at most @width columns, ending in "…" if it was cut. */
char *text_fit(const char *text, size_t width);
/* Prints any @text and a newline on standard output, where the cursor is at column @indent. Further lines
 * start there too, and a terminal gets them broken between words. */
void print_indented(size_t indent, const char *text);
/* A line with @label to the left of column @indent, unless @value is empty. */
void print_field(size_t indent, const char *label, const char *value);
