/* Apart from clock.c, so that reading a clock does not link libsystemd. */

#include "base/alloc.h"
#include "base/clock.h"

void timer_arm(sd_event *event, sd_event_source **source, usec_t delay, sd_event_time_handler_t callback,
               void *userdata) {
        if (delay == USEC_INFINITY) {
                if (*source)
                        (void) sd_event_source_set_enabled(*source, SD_EVENT_OFF);
                return;
        }

        usec_t when = clock_now(CLOCK_BOOTTIME) + delay;

        if (!*source) {
                /* While the loop runs, these fail only for lack of memory. */
                if (sd_event_add_time(event, source, CLOCK_BOOTTIME, when, 0, callback, userdata) == -ESTALE)
                        return;
                must(*source);
        }

        /* Long timers may be a little late, so that many of them share one wake-up. */
        (void) sd_event_source_set_time_accuracy(*source, MIN(delay / 100 + 1, 250 * USEC_PER_MSEC));
        (void) sd_event_source_set_time(*source, when);
        (void) sd_event_source_set_enabled(*source, SD_EVENT_ONESHOT);
}

void defer_arm(sd_event *event, sd_event_source **source, int64_t priority, sd_event_handler_t callback,
               void *userdata) {
        if (!*source) {
                if (sd_event_add_defer(event, source, callback, userdata) == -ESTALE)
                        return;
                (void) sd_event_source_set_priority(must(*source), priority);
        }
        (void) sd_event_source_set_enabled(*source, SD_EVENT_ONESHOT);
}
