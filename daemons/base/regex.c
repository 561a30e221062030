#define PCRE2_CODE_UNIT_WIDTH 8

#include <dlfcn.h>
#include <pcre2.h>

#include "base/regex.h"

#define LIBRARY "libpcre2-8.so.0"
#define HEAP_KIB_MAX (64 * KIB)
#define STEP_COST 8

/* clang-format off */
#define FUNCTIONS(X) \
        X(code_free) X(compile) X(get_error_message) X(match) X(match_context_create) X(match_context_free) \
        X(match_data_create) X(match_data_free) X(set_callout) X(set_heap_limit)
/* clang-format on */

static struct {
        void *library;
#define X(name) typeof(pcre2_##name##_8) *name; /* NOLINT(bugprone-macro-parentheses) */
        FUNCTIONS(X)
#undef X
} pcre2;

static int load_library(Error *error) {
        if (pcre2.library)
                return 0;
        if (!(pcre2.library = dlopen(LIBRARY, RTLD_NOW)))
                return error_set(error, ERROR_INTERNAL, "PCRE2 is not installed: %s", dlerror());

#define X(name) pcre2.name = must(dlsym(pcre2.library, "pcre2_" #name "_8"));
        FUNCTIONS(X)
#undef X
        return 0;
}

int regex_compile(Bytes pattern, RegexMode mode, Regex **ret, Error *error) {
        uint32_t options =
                mode == REGEX_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : PCRE2_MULTILINE | PCRE2_DOTALL;
        uint8_t problem[256];
        size_t offset;
        int code;

        if (load_library(error) < 0)
                return -ENOPKG;

        options |= PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
        *ret = (Regex *) pcre2.compile(pattern.data, pattern.size, options, &code, &offset, NULL);
        if (*ret)
                return 0;

        (void) pcre2.get_error_message(code, problem, sizeof(problem));
        return error_set(error, ERROR_INVALID_ARGUMENT, "%s, at offset %zu of the pattern.", problem,
                         offset);
}

Regex *regex_free(Regex *regex) {
        if (regex)
                pcre2.code_free((pcre2_code *) regex);
        return NULL;
}

typedef struct Meter {
        uint64_t budget;
        size_t position;
} Meter;

static bool charge(Meter *meter, uint64_t cost) {
        meter->budget -= MIN(cost, meter->budget);
        return meter->budget > 0;
}

/* PCRE2's own limit starts afresh at each position of the text, and so lets a match take hours. */
static int on_step(pcre2_callout_block *step, void *userdata) {
        Meter *meter = userdata;
        size_t to = step->current_position, from = EXCHANGE(meter->position, to);

        return charge(meter, STEP_COST + MAX(from, to) - MIN(from, to)) ? 0 : PCRE2_ERROR_CALLOUT;
}

int regex_match(const Regex *regex, Bytes text, uint64_t *budget) {
        pcre2_match_context *context = must(pcre2.match_context_create(NULL));
        pcre2_match_data *data = must(pcre2.match_data_create(1, NULL));
        Meter meter = { *budget };
        int r = PCRE2_ERROR_CALLOUT;

        (void) pcre2.set_heap_limit(context, HEAP_KIB_MAX);
        (void) pcre2.set_callout(context, on_step, &meter);
        if (charge(&meter, STEP_COST + text.size))
                r = pcre2.match((const pcre2_code *) regex, text.data, text.size, 0, 0, data, context);

        pcre2.match_data_free(data);
        pcre2.match_context_free(context);
        *budget = meter.budget;
        return r >= 0 ? 1 : r == PCRE2_ERROR_NOMATCH ? 0 : -E2BIG;
}
