#pragma once

#include "base/clock.h"

/* Wakes a state machine at the time that it has asked for, and tells when a burst of events is over. */
typedef struct Ticker {
        sd_event *event;
        /* When the machine wants its tick, by @now. */
        const usec_t *due;
        usec_t (*now)(void);
        void (*on_tick)(void *userdata);
        void (*on_idle)(void *userdata);
        void *userdata;

        sd_event_source *tick, *after_event, *before_sleep;
        usec_t armed;
} Ticker;

/* The machine is about to take an event. Returns the time. */
usec_t ticker_poke(Ticker *ticker);
void ticker_done(Ticker *ticker);
