#include <ctype.h>
#include <inttypes.h>

#include "base/parse.h"
#include "base/text.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

typedef struct Unit {
        /* Each with a space on both sides. */
        const char *spellings;
        uint64_t factor;
} Unit;

int parse_unsigned(const char *s, uint64_t min, uint64_t max, uint64_t *ret) {
        _cleanup_free_ char *digits = text_trimmed(s);

        if (isempty(digits) || digits[strspn(digits, DIGITS)] != '\0')
                return -EINVAL;

        errno = 0;
        uint64_t value = strtoull(digits, NULL, 10);
        if (errno != 0 || value < min || value > max)
                return -ERANGE;

        *ret = value;
        return 0;
}

static bool is_one_of(const char *word, size_t n, const char *spellings) {
        _cleanup_free_ char *padded = xasprintf(" %.*s ", (int) n, word);

        return !memchr(word, ' ', n) && strcasestr(spellings, padded);
}

int parse_bool(const char *s, bool *ret) {
        bool yes = is_one_of(s, strlen(s), " yes y true on 1 ");

        if (!yes && !is_one_of(s, strlen(s), " no n false off 0 "))
                return -EINVAL;

        *ret = yes;
        return 0;
}

/* Reads one number and its unit, and advances *@s past them. */
static int parse_quantity(const char **s, const Unit *units, double *ret) {
        const char *p = *s + strspn(*s, WHITESPACE);
        _cleanup_free_ char *number = xstrndup(p, strspn(p, DIGITS "."));
        char *end;

        double value = strtod(number, &end);
        if (end == number || *end != '\0')
                return -EINVAL;

        p += strlen(number);
        p += strspn(p, WHITESPACE);

        size_t n = strspn(p, LETTERS);
        for (; units->spellings; units++)
                if (is_one_of(p, n, units->spellings)) {
                        *s = p + n + strspn(p + n, WHITESPACE);
                        *ret = value * (double) units->factor;
                        return 0;
                }
        return -EINVAL;
}

int parse_duration(const char *s, usec_t *ret) {
        static const Unit units[] = {
                { " ms msec ", USEC_PER_MSEC },
                { "  s sec secs second seconds ", USEC_PER_SEC },
                { " m min mins minute minutes ", USEC_PER_MINUTE },
                { " h hr hour hours ", USEC_PER_HOUR },
                { " d day days ", USEC_PER_DAY },
                {},
        };
        double total = 0, part;

        do {
                if (parse_quantity(&s, units, &part) < 0)
                        return -EINVAL;
                total += part;
        } while (*s);

        if (total > (double) DURATION_MAX)
                return -ERANGE;

        *ret = (usec_t) total;
        return 0;
}

int parse_size(const char *s, uint64_t *ret) {
        static const Unit units[] = {
                { "  b ", 1 },
                { " k kb kib ", UINT64_C(1) << 10 },
                { " m mb mib ", UINT64_C(1) << 20 },
                { " g gb gib ", UINT64_C(1) << 30 },
                { " t tb tib ", UINT64_C(1) << 40 },
                {},
        };
        double size;

        if (parse_quantity(&s, units, &size) < 0 || *s != '\0')
                return -EINVAL;
        if (size >= 0x1p63)
                return -ERANGE;

        *ret = (uint64_t) size;
        return 0;
}

int parse_pair(const char *s, char ret_key[static NAME_SIZE], char **ret_value) {
        const char *equals = strchr(s, '=');

        if (!equals)
                return -EINVAL;

        _cleanup_free_ char *left = xstrndup(s, equals - s), *key = text_trimmed(left);
        if (!name_is_valid(key))
                return -EINVAL;

        string_copy(ret_key, NAME_SIZE, key);
        *ret_value = text_trimmed(equals + 1);
        return 0;
}

int parse_address(const char *s, char **ret_host, uint16_t *port) {
        _cleanup_free_ char *copy = text_trimmed(s);
        char *host = copy, *colon = strrchr(copy, ':');
        uint64_t number = *port;

        if (host[0] == '[') {
                char *end = strchr(++host, ']');

                if (!end || (end[1] != '\0' && end + 1 != colon))
                        return -EINVAL;
                colon = end[1] ? colon : NULL;
                *end = '\0';
        } else if (colon != strchr(copy, ':'))
                colon = NULL;

        if (colon) {
                *colon = '\0';
                if (parse_unsigned(colon + 1, 1, UINT16_MAX, &number) < 0)
                        return -EINVAL;
        }
        if (isempty(host) || strlen(host) > 253 || host[strspn(host, LETTERS DIGITS ".-_:")] != '\0')
                return -EINVAL;

        *ret_host = xstrdup(host);
        *port = number;
        return 0;
}

char *format_address(const char *host, unsigned port) {
        return xasprintf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

char *format_duration(usec_t duration) {
        if (duration < USEC_PER_SEC)
                return xasprintf("%" PRIu64 "ms", duration / USEC_PER_MSEC);
        if (duration < 2 * USEC_PER_MINUTE)
                return xasprintf("%" PRIu64 "s", duration / USEC_PER_SEC);
        if (duration < 2 * USEC_PER_HOUR)
                return xasprintf("%" PRIu64 "min", duration / USEC_PER_MINUTE);
        if (duration < 2 * USEC_PER_DAY)
                return xasprintf("%" PRIu64 "h", duration / USEC_PER_HOUR);
        return xasprintf("%" PRIu64 "d", duration / USEC_PER_DAY);
}
