/* What the simulation prints. It stands in for base/log.c. */

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "world.h"

#define TALLIES_MAX 128

typedef struct Totals {
        const char *what;
        uint64_t n;
} Totals;

static Totals tallies[TALLIES_MAX];

static void print_line(const char *agent_id, const char *format, va_list ap) {
        printf("%10.3f %-5s %s%s", (double) world.now / USEC_PER_SEC,
               world.current ? world.current->name : "", strempty(agent_id), agent_id ? ": " : "");
        vprintf(format, ap);
        putchar('\n');
}

int log_full(int level, const char *agent_id, int error, const char *format, ...) {
        va_list ap;

        errno = abs(error);
        va_start(ap, format);
        if (world.is_tracing && (!world.current || host_is_live(world.current)))
                print_line(agent_id, format, ap);
        va_end(ap);
        return -abs(error);
}

void log_record(const Record *record, const char *format, ...) {
        va_list ap;

        va_start(ap, format);
        if (world.is_tracing && host_is_live(world.current))
                print_line(record->agent_id, format, ap);
        va_end(ap);
}

void trace(const char *format, ...) {
        va_list ap;

        va_start(ap, format);
        if (world.is_tracing)
                print_line(NULL, format, ap);
        va_end(ap);
}

void violation(const char *format, ...) {
        va_list ap;

        printf("Violation:\n");
        va_start(ap, format);
        print_line(NULL, format, ap);
        va_end(ap);

        printf("To replay it: --trace --first %" PRIu64 "%s\n", world.seed,
               world.chosen_boundary > 0 ? " --sweep" : "");
        fflush(stdout);
        _exit(EXIT_FAILURE);
}

void tally(const char *what) {
        Totals *t = tallies;

        while (t->what && t->what != what)
                t++;
        assert(t < tallies + TALLIES_MAX - 1);
        t->what = what;
        t->n++;
}

bool was_tallied(const char *what) {
        for (const Totals *t = tallies; t->what; t++)
                if (streq(t->what, what))
                        return true;
        return false;
}

static int compare_tallies(const void *a, const void *b) {
        return strcmp(strempty(((const Totals *) a)->what), strempty(((const Totals *) b)->what));
}

void print_tallies(void) {
        qsort(tallies, TALLIES_MAX, sizeof(Totals), compare_tallies);
        for (const Totals *t = tallies; t < tallies + TALLIES_MAX; t++)
                if (t->what)
                        printf("%12" PRIu64 "  %s\n", t->n, t->what);
}
