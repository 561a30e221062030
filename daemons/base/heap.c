#include <malloc.h>

#include "base/heap.h"

/* So much work makes a trim worth its while, and so much in an interval is not calm. */
#define WORK_MIN (5 * USEC_PER_MSEC)
#define BUSY (100 * USEC_PER_MSEC)
#define INTERVAL USEC_PER_SEC
/* A trim takes at most one part in so many of the loop's time. */
#define TRIM_DIVISOR 1000

void heap_init(Heap *h, sd_event *event) {
        *h = (Heap) { event };
        (void) mallopt(M_MMAP_THRESHOLD, 16 * MIB);
        (void) mallopt(M_TRIM_THRESHOLD, 32 * MIB);
}

void heap_done(Heap *h) {
        sd_event_source_disable_unref(h->timer);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Heap *h = userdata;

        h->is_waiting = EXCHANGE(h->work, 0) >= BUSY;
        if (h->is_waiting) {
                timer_arm(h->event, &h->timer, INTERVAL, on_timer, h);
                return 0;
        }

        usec_t started = clock_now(CLOCK_THREAD_CPUTIME_ID);

        (void) malloc_trim(0);
        h->last_trim_took = clock_now(CLOCK_THREAD_CPUTIME_ID) - started;
        return 0;
}

void heap_note_release(Heap *h) {
        if (EXCHANGE(h->is_waiting, true))
                return;

        h->work = 0;
        timer_arm(h->event, &h->timer, MAX(INTERVAL, TRIM_DIVISOR * h->last_trim_took), on_timer, h);
}

void heap_note_work(Heap *h, usec_t length) {
        if ((h->work += length) >= WORK_MIN)
                heap_note_release(h);
}
