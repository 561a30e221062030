#pragma once

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#define _cleanup_(function) __attribute__((cleanup(function)))
#define _printf_(format_index, first) __attribute__((format(printf, format_index, first)))

#define KIB ((size_t) 1024)
#define MIB (1024 * KIB)

#define CONCATENATE_(a, b) a##b
#define CONCATENATE(a, b) CONCATENATE_(a, b)

/* Those of sys/param.h evaluate an argument twice. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(CONCATENATE(a_, __COUNTER__), a, <, CONCATENATE(b_, __COUNTER__), b)
#define MAX(a, b) CHOOSE(CONCATENATE(a_, __COUNTER__), a, >, CONCATENATE(b_, __COUNTER__), b)
#define CHOOSE(x, a, comparison, y, b)                                                                 \
        ({                                                                                             \
                __auto_type x = (a);                                                                   \
                __auto_type y = (b);                                                                   \
                (typeof(x + y)) x comparison(typeof(x + y)) y ? (typeof(x + y)) x : (typeof(x + y)) y; \
        })

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *) ((char *) (pointer) - offsetof(type, member)))

/* Assigns @value and gives the old one. The counter lets uses nest. */
#define EXCHANGE(variable, value) EXCHANGE_AS(CONCATENATE(old_, __COUNTER__), variable, value)
#define EXCHANGE_AS(old, variable, value)          \
        ({                                         \
                typeof(variable) old = (variable); \
                (variable) = (value);              \
                old;                               \
        })
#define TAKE_PTR(pointer) EXCHANGE(pointer, NULL)
#define TAKE_FD(fd) EXCHANGE(fd, -1)

/* Defines functionp(), for _cleanup_(). */
#define DEFINE_CLEANUP(type, function)                  \
        static inline void function##p(type *pointer) { \
                if (*pointer)                           \
                        function(*pointer);             \
        }

/* The body may unlink and free @item, but no other. */
#define LIST_FOREACH_SAFE(item, head, field)                                \
        for (typeof(LIST_FIRST(head)) item = LIST_FIRST(head), item##_next; \
             (item) && (item##_next = LIST_NEXT(item, field), true); (item) = item##_next)
#define TAILQ_FOREACH_SAFE(item, head, field)                                 \
        for (typeof(TAILQ_FIRST(head)) item = TAILQ_FIRST(head), item##_next; \
             (item) && (item##_next = TAILQ_NEXT(item, field), true); (item) = item##_next)

static inline void freep(void *pointer) {
        free(*(void **) pointer);
}
#define _cleanup_free_ _cleanup_(freep)

static inline void *mfree(void *pointer) {
        free(pointer);
        return NULL;
}

static inline int safe_close(int fd) {
        if (fd >= 0) {
                int saved = errno;
                close(fd);
                errno = saved;
        }
        return -1;
}

static inline void closep(int *fd) {
        safe_close(*fd);
}
#define _cleanup_close_ _cleanup_(closep)

/* Turns a system call's -1 into the negative errno that our functions return. */
static inline int errno_result(long result) {
        if (result >= 0)
                return (int) result;
        return errno > 0 ? -errno : -EIO;
}

static inline bool streq(const char *a, const char *b) {
        return strcmp(a, b) == 0;
}

static inline bool strcaseeq(const char *a, const char *b) {
        return strcasecmp(a, b) == 0;
}

static inline bool isempty(const char *s) {
        return !s || s[0] == '\0';
}

static inline const char *strempty(const char *s) {
        return s ? s : "";
}

/* Returns what follows @prefix in @s, or NULL. */
static inline const char *startswith(const char *s, const char *prefix) {
        size_t n = strlen(prefix);
        return strncmp(s, prefix, n) == 0 ? s + n : NULL;
}

static inline const char *startswith_no_case(const char *s, const char *prefix) {
        size_t n = strlen(prefix);
        return strncasecmp(s, prefix, n) == 0 ? s + n : NULL;
}

/* Shows the compiler that a helper which always fails does. */
static inline int negative(int r) {
        return r < 0 ? r : -EIO;
}
