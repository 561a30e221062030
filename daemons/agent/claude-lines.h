#pragma once

#include "base/bytes.h"

/* Splits Claude Code's output into lines of JSON, in bounded memory. Long strings are shortened as they
 * pass, so a line of any length usually stays whole enough to parse. A string that may be the answer is
 * kept until it is past ANSWER_SIZE_MAX, where its length gives the cut away. Zero-initialise it. */
typedef struct LineReader {
        Buffer line;
        /* Even shortened, the line is too much to parse. It is empty. */
        bool too_large;

        size_t n_values;
        bool in_string, string_cut;
        size_t string_room;
        /* Bytes of an escape sequence still to come. */
        unsigned escape_left;
} LineReader;

/* Consumes *@input up to the end of a line, and returns whether there was one. Reset the reader then. */
bool line_reader_feed(LineReader *reader, Bytes *input);
void line_reader_reset(LineReader *reader);
