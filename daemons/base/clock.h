#pragma once

#include <systemd/sd-event.h>
#include <time.h>

#include "base/macro.h"

typedef uint64_t usec_t;

#define USEC_PER_MSEC ((usec_t) 1000)
#define USEC_PER_SEC (1000 * USEC_PER_MSEC)
#define USEC_PER_MINUTE (60 * USEC_PER_SEC)
#define USEC_PER_HOUR (60 * USEC_PER_MINUTE)
#define USEC_PER_DAY (24 * USEC_PER_HOUR)
#define USEC_INFINITY UINT64_MAX

usec_t clock_now(clockid_t clock);

/* The time of day at start-up, carried on by CLOCK_BOOTTIME: it counts suspend, never jumps while the
 * process lives, and is still meaningful after a restart. */
usec_t steady_now(void);

static inline usec_t usec_until(usec_t deadline, usec_t now) {
        if (deadline == USEC_INFINITY)
                return USEC_INFINITY;
        return deadline > now ? deadline - now : 0;
}

/* Makes *@source, creating it if need be, fire once after @delay. USEC_INFINITY disarms it. */
void timer_arm(sd_event *event, sd_event_source **source, usec_t delay, sd_event_time_handler_t callback,
               void *userdata);

/* Makes *@source, creating it if need be, fire once when nothing of a higher priority is ready. */
void defer_arm(sd_event *event, sd_event_source **source, int64_t priority, sd_event_handler_t callback,
               void *userdata);
