#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/bytes.h"

void *must(void *pointer) {
        if (!pointer) {
                fputs("Out of memory.\n", stderr);
                abort();
        }
        return pointer;
}

char *xasprintf(const char *format, ...) {
        va_list ap;
        char *s;

        va_start(ap, format);
        int r = vasprintf(&s, format, ap);
        va_end(ap);
        return must(r < 0 ? NULL : s);
}

void string_replace(char **target, const char *value) {
        char *copy = value ? xstrdup(value) : NULL;

        free(*target);
        *target = copy;
}

void string_copy(char *target, size_t size, const char *value) {
        *(char *) mempcpy(target, value, strnlen(value, size - 1)) = '\0';
}

size_t strv_length(char *const *strv) {
        size_t n = 0;

        STRV_FOREACH(s, strv)
                n++;
        return n;
}

void strv_take(char ***strv, char *value) {
        size_t n = strv_length(*strv);

        *strv = must(reallocarray(*strv, n + 2, sizeof(char *)));
        (*strv)[n] = value;
        (*strv)[n + 1] = NULL;
}

void strv_add(char ***strv, const char *value) {
        strv_take(strv, xstrdup(value));
}

bool strv_remove(char **strv, const char *value) {
        STRV_FOREACH(s, strv)
                if (streq(*s, value)) {
                        free(*s);
                        memmove(s, s + 1, (strv_length(s + 1) + 1) * sizeof(char *));
                        return true;
                }
        return false;
}

bool strv_contains(char *const *strv, const char *value) {
        STRV_FOREACH(s, strv)
                if (streq(*s, value))
                        return true;
        return false;
}

char *strv_join(char *const *strv, const char *separator) {
        Buffer joined = {};

        STRV_FOREACH(s, strv)
                buffer_printf(&joined, "%s%s", s == strv ? "" : separator, *s);
        return buffer_take_string(&joined);
}

char **strv_split(const char *s, const char *separators) {
        char **words = NULL;

        for (s += strspn(s, separators); *s; s += strspn(s, separators)) {
                size_t n = strcspn(s, separators);

                strv_take(&words, xstrndup(s, n));
                s += n;
        }
        return words;
}

const char *strv_lookup(char *const *strv, const char *key) {
        const char *value = NULL;

        STRV_FOREACH(s, strv) {
                const char *rest = startswith(*s, key);

                if (rest && *rest == '=')
                        value = rest + 1;
        }
        return value;
}

char **strv_free(char **strv) {
        STRV_FOREACH(s, strv)
                free(*s);
        return mfree(strv);
}
