/* Preloaded, it puts the time of day 30 days ahead. */

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SHIFT ((time_t) 30 * 24 * 3600 + 3600)

int clock_gettime(clockid_t clock, struct timespec *now) {
        int r = (int) syscall(SYS_clock_gettime, clock, now);

        now->tv_sec += clock == CLOCK_REALTIME ? SHIFT : 0;
        return r;
}

time_t time(time_t *ret) {
        struct timespec now;

        (void) clock_gettime(CLOCK_REALTIME, &now);
        return ret ? (*ret = now.tv_sec) : now.tv_sec;
}
