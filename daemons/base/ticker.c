#include "base/ticker.h"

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

static int on_before_sleep(sd_event_source *source, void *userdata) {
        Ticker *t = userdata;

        t->on_idle(t->userdata);
        return 0;
}

usec_t ticker_poke(Ticker *t) {
        defer_arm(t->event, &t->after_event, SD_EVENT_PRIORITY_NORMAL, on_after_event, t);
        defer_arm(t->event, &t->before_sleep, SD_EVENT_PRIORITY_IDLE, on_before_sleep, t);
        return t->now();
}

void ticker_done(Ticker *t) {
        sd_event_source_disable_unref(t->tick);
        sd_event_source_disable_unref(t->after_event);
        sd_event_source_disable_unref(t->before_sleep);
}
