#include <inttypes.h>

#include "base/metrics.h"

/* From a sync on a fast disk to a long turn. The last bucket has no bound. */
static const usec_t bounds[HISTOGRAM_BUCKETS - 1] = {
        USEC_PER_MSEC,       5 * USEC_PER_MSEC,    25 * USEC_PER_MSEC, 100 * USEC_PER_MSEC,
        500 * USEC_PER_MSEC, 2 * USEC_PER_SEC,     10 * USEC_PER_SEC,  USEC_PER_MINUTE,
        5 * USEC_PER_MINUTE, 30 * USEC_PER_MINUTE, 2 * USEC_PER_HOUR,
};

Histogram commit_durations;
_Atomic uint64_t n_failed_commits;

void histogram_add(Histogram *histogram, usec_t duration) {
        size_t i = 0;

        while (i < ELEMENTSOF(bounds) && duration > bounds[i])
                i++;
        histogram->counts[i]++;
        histogram->sum += duration;
}

void metrics_done(Metrics *m) {
        buffer_done(&m->text);
}

static void begin(Metrics *m, const char *name, const char *type, const char *help) {
        m->name = name;
        buffer_printf(&m->text, "# HELP nfltr_%s_%s %s\n# TYPE nfltr_%s_%s %s\n", m->daemon, name, help,
                      m->daemon, name, type);
}

/* Starts a sample's line, and gives the buffer for the rest. */
static Buffer *line(Metrics *m) {
        buffer_printf(&m->text, "nfltr_%s_%s", m->daemon, m->name);
        return &m->text;
}

void metrics_begin(Metrics *m, const char *name, const char *help) {
        begin(m, name, streq(strempty(strrchr(name, '_')), "_total") ? "counter" : "gauge", help);
}

void metrics_add(Metrics *m, const char *name, uint64_t value, const char *help) {
        metrics_begin(m, name, help);
        buffer_printf(line(m), " %" PRIu64 "\n", value);
}

void metrics_sample(Metrics *m, const char *label, const char *label_value, uint64_t value) {
        buffer_printf(line(m), "{%s=\"%s\"} %" PRIu64 "\n", label, label_value, value);
}

void metrics_add_histogram(Metrics *m, const char *name, const Histogram *histogram, const char *help) {
        uint64_t n = 0;

        begin(m, name, "histogram", help);
        for (size_t i = 0; i < ELEMENTSOF(bounds); i++) {
                n += histogram->counts[i];
                buffer_printf(line(m), "_bucket{le=\"%g\"} %" PRIu64 "\n", (double) bounds[i] / USEC_PER_SEC,
                              n);
        }

        n += histogram->counts[ELEMENTSOF(bounds)];
        buffer_printf(line(m), "_bucket{le=\"+Inf\"} %" PRIu64 "\n", n);
        buffer_printf(line(m), "_sum %.6f\n", (double) histogram->sum / USEC_PER_SEC);
        buffer_printf(line(m), "_count %" PRIu64 "\n", n);
}

void metrics_add_store(Metrics *m) {
        metrics_add_histogram(m, "commit_duration_seconds", &commit_durations,
                              "How long a commit to the store takes, with its sync.");
        metrics_add(m, "commit_failures_total", n_failed_commits, "Commits that failed, as on a full disk.");
}
