#pragma once

#include "base/clock.h"

/* Wakes a state machine at the time that it has asked for, and tells when a burst of events is over. */
typedef struct Ticker {
        sd_event *event;
        /* When the machine wants its tick, by @now. */
        const usec_t *due;
        usec_t (*now)(void);
        void (*on_tick)(void *userdata);
        /* While burst follows burst, it is called only a few times in each tenth of a second. */
        void (*on_idle)(void *userdata);
        void *userdata;

        sd_event_source *tick, *after_event, *before_sleep, *rest;
        usec_t armed, period_ends;
        unsigned n_idle_calls;
} Ticker;

/* The machine is about to take an event. Returns the time. */
usec_t ticker_poke(Ticker *ticker);
void ticker_done(Ticker *ticker);
