#pragma once

#include <systemd/sd-bus.h>

#include "base/error.h"
#include "base/metrics.h"
#include "worker.pb-c.h"

/* The turns that have ended since start-up. */
typedef struct Totals {
        uint64_t by_state[WORKER__STATE__STATE_CANCELLED + 1], by_reason[N_ERROR_CODES];
        Histogram durations;
} Totals;

void tally_add(Totals *tally, Worker__State state, ErrorCode reason, usec_t duration);

int hub_method_metrics(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
