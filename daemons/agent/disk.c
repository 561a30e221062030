#include <ftw.h>

#include "agent/disk.h"
#include "base/clock.h"

#define COUNT_TIMEOUT (10 * USEC_PER_SEC)

/* nftw() passes no pointer along. */
static uint64_t total;
static usec_t deadline;

static int count_entry(const char *path, const struct stat *st, int type, struct FTW *position) {
        /* Each name of a file gets its share. */
        if (type != FTW_NS)
                total += (uint64_t) st->st_blocks * 512 / (type == FTW_F ? MAX(st->st_nlink, 1U) : 1);
        return clock_now(CLOCK_MONOTONIC) > deadline;
}

uint64_t disk_usage(bool with_workspace) {
        /* Without a sandbox, /var/tmp is the machine's. */
        const char *roots[] = { with_workspace ? "." : NULL, getenv("HOME"),
                                getpid() == 1 ? "/var/tmp" : NULL };

        total = 0;
        deadline = clock_now(CLOCK_MONOTONIC) + COUNT_TIMEOUT;
        for (size_t i = 0; i < ELEMENTSOF(roots); i++)
                if (roots[i])
                        (void) nftw(roots[i], count_entry, 32, FTW_PHYS | FTW_MOUNT);
        return total;
}
