#include "base/clock.h"

usec_t clock_now(clockid_t clock) {
        struct timespec now;

        clock_gettime(clock, &now);
        return (usec_t) now.tv_sec * USEC_PER_SEC + (usec_t) now.tv_nsec / 1000;
}

usec_t steady_now(void) {
        static usec_t boot;

        if (boot == 0)
                boot = clock_now(CLOCK_REALTIME) - clock_now(CLOCK_BOOTTIME);
        return boot + clock_now(CLOCK_BOOTTIME);
}
