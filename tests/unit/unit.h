#pragma once

/* cmocka needs these before it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

#define assert_code(actual, expected) assert_string_equal(error_name(actual), error_name(expected))

static inline void assert_contains(const char *text, const char *part) {
        if (!strstr(text, part))
                fail_msg("\"%s\" lacks \"%s\"", text, part);
}

/* A number below @n. The sequence follows from the first *@seed alone, on every C library. */
static inline unsigned roll(uint64_t *seed, size_t n) {
        *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        return (*seed >> 33) % n;
}
