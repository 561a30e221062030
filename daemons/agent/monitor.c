/* The harness of a monitor: a script whose lines go to the spool for as long as there is room. */

#include <sys/stat.h>

#include "agent/lines.h"
#include "agent/turn.h"

/* Lines are written at once, and those of this long share a sync. */
#define SYNC_DELAY (200 * USEC_PER_MSEC)
/* A command that prints faster than this is made to wait, so that a flood takes no whole CPU. */
#define USEC_PER_LINE 5
#define BYTES_PER_USEC 16
#define BURST_TIME (100 * USEC_PER_MSEC)
#define ORPHAN_CHECK_INTERVAL USEC_PER_MINUTE

typedef struct Monitor {
        char *script;
        Lines lines;
        uint64_t last_spooled, n_dropped, n_dropped_noted;
        usec_t sync_at, resume_at, check_at;
} Monitor;

static int monitor_start(Turn *turn, Error *error) {
        char *script;

        int r = script_start(turn, &script, error);
        if (r < 0)
                return r;

        Monitor *m = turn->harness_data = new0(Monitor, 1);

        *m = (Monitor) { script, .sync_at = USEC_INFINITY };
        return 0;
}

static void write_batch(Turn *turn, Monitor *m) {
        spool_lines(&turn->spool, buffer_bytes(&m->lines.batch), m->lines.count);
        m->last_spooled = m->lines.count;
}

static void pass_batch(Turn *turn, Monitor *m, bool has_room) {
        if (has_room && m->lines.n_batched > 0)
                write_batch(turn, m);
        else
                m->n_dropped += m->lines.n_batched;
        lines_clear(&m->lines);
}

static void charge(Monitor *m, usec_t now, uint64_t n_lines, size_t size) {
        m->resume_at = MAX(m->resume_at, usec_until(now, BURST_TIME)) + n_lines * USEC_PER_LINE +
                       size / BYTES_PER_USEC;
}

static void monitor_on_output(Turn *turn, Bytes data, usec_t now) {
        bool has_room = spool_backlog(&turn->spool) < MONITOR_BACKLOG_MAX;
        Monitor *m = turn->harness_data;
        uint64_t before = m->lines.count;

        for (Bytes rest = data; rest.size > 0; pass_batch(turn, m, has_room))
                rest = lines_feed(&m->lines, rest);

        charge(m, now, m->lines.count - before, data.size);
        m->sync_at = MIN(m->sync_at, now + SYNC_DELAY);
}

static void monitor_on_errors(Turn *turn, Bytes data, usec_t now) {
        charge(turn->harness_data, now, 0, data.size);
}

/* A node that has lost its ledger deletes the spool, and would never stop us. */
static void check_orphaned(Turn *turn) {
        struct stat st;

        if (fstat(turn->spool.fd, &st) >= 0 && st.st_nlink == 0)
                turn_cancel(turn, ERROR_NODE_LOST, "The node has forgotten the monitor.");
}

static usec_t monitor_on_time(Turn *turn, usec_t now) {
        Monitor *m = turn->harness_data;

        if (now >= MIN(m->check_at, m->sync_at)) {
                check_orphaned(turn);
                m->check_at = now + ORPHAN_CHECK_INTERVAL;
        }
        if (now >= m->sync_at) {
                if (EXCHANGE(m->n_dropped_noted, m->n_dropped) != m->n_dropped)
                        spool_note_dropped(&turn->spool, m->n_dropped);
                spool_sync(&turn->spool);
                m->sync_at = USEC_INFINITY;
        }

        turn->is_output_paused = now < m->resume_at;
        return MIN(m->sync_at, turn->is_output_paused ? m->resume_at : m->check_at);
}

static void monitor_finish(Turn *turn) {
        _cleanup_free_ Monitor *m = TAKE_PTR(turn->harness_data);

        /* Even an empty batch tells of the lines that were dropped last. */
        lines_end(&m->lines);
        if (m->lines.count > m->last_spooled)
                write_batch(turn, m);

        lines_done(&m->lines);
        script_finish(turn, m->script, "The command");
}

const Harness monitor_harness = {
        .name = "monitor",
        .start = monitor_start,
        .on_output = monitor_on_output,
        .on_errors = monitor_on_errors,
        .on_time = monitor_on_time,
        .stop = turn_terminate,
        .finish = monitor_finish,
};
