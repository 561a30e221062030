#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* PCRE2 patterns over UTF-8 that someone else wrote. The library is loaded by the first regex_compile(), so
 * that a worker with no patterns starts without it. */
typedef struct Regex Regex;

typedef enum RegexMode {
        /* ^ and $ match at every line, and . matches a newline, so that a line break hides nothing. */
        REGEX_ANYWHERE,
        REGEX_WHOLE,
} RegexMode;

int regex_compile(Bytes pattern, RegexMode mode, Regex **ret, Error *error);
Regex *regex_free(Regex *regex);

/* Returns 1 or 0, or a negative errno if it cannot tell. The work is taken out of *@budget, in units of
 * about one byte scanned. */
int regex_match(const Regex *regex, Bytes text, uint64_t *budget);
