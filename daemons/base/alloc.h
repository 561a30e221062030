#pragma once

#include "base/macro.h"

/* Running out of memory aborts. Everything that a peer can grow is bounded and every daemon recovers from a
 * crash, so a restart is safer than thousands of untested error paths. */
void *must(void *pointer) __attribute__((returns_nonnull));

#define new0(type, n) ((type *) must(calloc(MAX((size_t) (n), (size_t) 1), sizeof(type))))
#define xstrdup(s) ((char *) must(strdup(s)))
#define xstrndup(s, n) ((char *) must(strndup(s, n)))
char *xasprintf(const char *format, ...) _printf_(1, 2) __attribute__((returns_nonnull));

/* Replaces *@target with a copy of @value, which may be NULL. */
void string_replace(char **target, const char *value);

/* Copies into a char array, cutting what does not fit. */
#define STRING_COPY(array, value) string_copy(array, sizeof(array), value)
void string_copy(char *target, size_t size, const char *value);

/* A strv is a NULL-terminated array of owned strings. NULL is the empty one. */
#define STRV_FOREACH(item, strv) for (typeof(*(strv)) *item = (strv); (item) && *(item); (item)++)
size_t strv_length(char *const *strv);
void strv_take(char ***strv, char *value);
void strv_add(char ***strv, const char *value);
/* Returns true if @value was there. */
bool strv_remove(char **strv, const char *value);
bool strv_contains(char *const *strv, const char *value);
char *strv_join(char *const *strv, const char *separator);
/* Splits at any of @separators and drops empty words. */
char **strv_split(const char *s, const char *separators);
/* In a strv of KEY=VALUE, returns the last value of @key, or NULL. */
const char *strv_lookup(char *const *strv, const char *key);
char **strv_free(char **strv);
DEFINE_CLEANUP(char **, strv_free)
#define _cleanup_strv_ _cleanup_(strv_freep)
