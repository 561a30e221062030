#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/clock.h"

#define HISTOGRAM_BUCKETS 12

/* Of durations. Any thread may add to it. */
typedef struct Histogram {
        _Atomic uint64_t counts[HISTOGRAM_BUCKETS], sum;
} Histogram;

void histogram_add(Histogram *histogram, usec_t duration);

/* Kept by database.c, for the whole process. */
extern Histogram commit_durations;
extern _Atomic uint64_t n_failed_commits;

/* Prometheus's text format. Each name gets nfltr_DAEMON_ before it, and one that ends in _total is a
 * counter. All strings are constants of the program, so a peer can add no series. */
typedef struct Metrics {
        const char *daemon;
        Buffer text;
        /* The family that is being written. */
        const char *name;
} Metrics;

void metrics_done(Metrics *metrics);

void metrics_add(Metrics *metrics, const char *name, uint64_t value, const char *help);
/* For a family with one label: this, then a metrics_sample() for each of its values. */
void metrics_begin(Metrics *metrics, const char *name, const char *help);
void metrics_sample(Metrics *metrics, const char *label, const char *label_value, uint64_t value);
void metrics_add_histogram(Metrics *metrics, const char *name, const Histogram *histogram, const char *help);
/* What every daemon reports. */
void metrics_add_store(Metrics *metrics);
