#include "base/ticker.h"

#define IDLE_PERIOD (100 * USEC_PER_MSEC)
/* Enough for heartbeats, so that they need no timer. */
#define IDLE_CALLS_MAX 3

static int on_tick(sd_event_source *source, usec_t now, void *userdata) {
        Ticker *t = userdata;

        t->armed = 0;
        t->on_tick(t->userdata);
        return 0;
}

static int on_after_event(sd_event_source *source, void *userdata) {
        Ticker *t = userdata;

        if (EXCHANGE(t->armed, *t->due) != *t->due)
                timer_arm(t->event, &t->tick, usec_until(t->armed, t->now()), on_tick, t);
        return 0;
}

static int on_rest_over(sd_event_source *source, usec_t now, void *userdata) {
        Ticker *t = userdata;

        t->n_idle_calls = 0;
        t->on_idle(t->userdata);
        return 0;
}

static int on_before_sleep(sd_event_source *source, void *userdata) {
        Ticker *t = userdata;
        usec_t now = t->now();

        if (now >= t->period_ends) {
                t->period_ends = now + IDLE_PERIOD;
                t->n_idle_calls = 0;
        }
        if (++t->n_idle_calls == IDLE_CALLS_MAX)
                timer_arm(t->event, &t->rest, t->period_ends - now, on_rest_over, t);
        t->on_idle(t->userdata);
        return 0;
}

usec_t ticker_poke(Ticker *t) {
        defer_arm(t->event, &t->after_event, SD_EVENT_PRIORITY_NORMAL, on_after_event, t);
        if (t->n_idle_calls < IDLE_CALLS_MAX)
                defer_arm(t->event, &t->before_sleep, SD_EVENT_PRIORITY_IDLE, on_before_sleep, t);
        return t->now();
}

void ticker_done(Ticker *t) {
        sd_event_source_disable_unref(t->tick);
        sd_event_source_disable_unref(t->after_event);
        sd_event_source_disable_unref(t->before_sleep);
        sd_event_source_disable_unref(t->rest);
}
