#pragma once

#include "base/bounds.h"
#include "base/bytes.h"

/* Cuts a monitor's output into lines, and gathers those for one event. No I/O. */
typedef struct Lines {
        /* The start of the line that is being read, and how much of it there has been. */
        Buffer partial;
        uint64_t partial_size;
        bool ends_in_return;

        /* Whole lines, each ending in a newline. The caller empties it with lines_clear(). */
        Buffer batch;
        unsigned n_batched;
        /* Of all lines so far. */
        uint64_t count;
} Lines;

/* Returns what is left of @input once the batch is full. */
Bytes lines_feed(Lines *lines, Bytes input);
/* Adds a last line that has no newline. */
void lines_end(Lines *lines);
void lines_clear(Lines *lines);
void lines_done(Lines *lines);
