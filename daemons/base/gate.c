#include "base/gate.h"
#include "base/log.h"

#define LAZY_DELAY (2 * USEC_PER_SEC)
/* Behind input and output, so that a commit covers all that has arrived. */
#define COMMIT_PRIORITY (SD_EVENT_PRIORITY_NORMAL + 10)
/* The latest that a commit comes when the loop is never idle. */
#define BUSY_DELAY (10 * USEC_PER_MSEC)
#define BUSY_HELD 64
/* After a full disk. What was rolled back tends to be written again at once. */
#define FULL_PAUSE (500 * USEC_PER_MSEC)
#define FULL_LOG_INTERVAL USEC_PER_MINUTE

typedef struct Held {
        GateRelease release;
        void *payload;
} Held;

struct Gate {
        sd_event *event;
        Database *db;
        sd_event_source *soon, *later, *pause, *quiet, *last;
        /* What @later was armed with. */
        usec_t delay;
        bool is_pausing, is_quiet;
        Buffer held;
        Error failure;
        bool is_broken;

        void (*on_rollback)(void *userdata);
        void *userdata;
};

static void release_all(Gate *gate, const Error *error) {
        _cleanup_buffer_ Buffer held = EXCHANGE(gate->held, (Buffer) {});
        const Held *items = (const Held *) held.memory;

        gate->delay = USEC_INFINITY;
        timer_arm(gate->event, &gate->later, USEC_INFINITY, NULL, NULL);
        for (size_t i = 0; i < held.size / sizeof(Held); i++)
                items[i].release(items[i].payload, error);
}

static int on_pause_over(sd_event_source *source, usec_t now, void *userdata) {
        ((Gate *) userdata)->is_pausing = false;
        gate_flush(userdata);
        return 0;
}

static int on_quiet_over(sd_event_source *source, usec_t now, void *userdata) {
        ((Gate *) userdata)->is_quiet = false;
        return 0;
}

static void note_full(Gate *gate) {
        gate->is_pausing = true;
        timer_arm(gate->event, &gate->pause, FULL_PAUSE, on_pause_over, gate);
        if (EXCHANGE(gate->is_quiet, true))
                return;

        log_error("%s", gate->failure.message);
        timer_arm(gate->event, &gate->quiet, FULL_LOG_INTERVAL, on_quiet_over, gate);
}

const Error *gate_flush(Gate *gate) {
        if (!gate->is_broken) {
                int r = database_commit(gate->db, &gate->failure);
                if (r >= 0) {
                        release_all(gate, NULL);
                        return NULL;
                }

                if (r == -ENOSPC)
                        note_full(gate);
                else {
                        log_error("%s", gate->failure.message);
                        /* The commit may have landed, so this must not pass for safe to retry. */
                        gate->failure.code = ERROR_INTERNAL;
                        gate->is_broken = true;
                }
        }

        release_all(gate, &gate->failure);
        if (gate->is_broken)
                (void) sd_event_exit(gate->event, -EIO);
        else if (gate->on_rollback)
                gate->on_rollback(gate->userdata);
        return &gate->failure;
}

void gate_discard(Gate *gate) {
        release_all(gate, &gate->failure);
        database_rollback(gate->db);
}

static int on_soon(sd_event_source *source, void *userdata) {
        Gate *gate = userdata;

        if (!gate->is_pausing || !database_is_dirty(gate->db))
                gate_flush(gate);
        return 0;
}

static int on_later(sd_event_source *source, usec_t now, void *userdata) {
        return on_soon(source, userdata);
}

static void commit_within(Gate *gate, usec_t delay) {
        if (delay < gate->delay)
                timer_arm(gate->event, &gate->later, gate->delay = delay, on_later, gate);
}

/* The loop stands still for a commit, so a flood of output does not get to pile up for one. */
static void on_dirty(bool is_bulky, void *userdata) {
        commit_within(userdata, is_bulky ? 0 : LAZY_DELAY);
}

void gate_hold_lazily(Gate *gate, GateRelease release, void *payload) {
        Held held = { release, payload };

        buffer_append(&gate->held, BYTES(&held, sizeof(held)));
        commit_within(gate, gate->held.size < BUSY_HELD * sizeof(held) ? LAZY_DELAY : BUSY_DELAY);
}

void gate_hold(Gate *gate, GateRelease release, void *payload) {
        commit_within(gate, BUSY_DELAY);
        gate_hold_lazily(gate, release, payload);
        defer_arm(gate->event, &gate->soon, COMMIT_PRIORITY, on_soon, gate);
}

/* A release may add event sources, which a loop that has finished refuses. */
static int on_last(sd_event_source *source, void *userdata) {
        Gate *gate = userdata;

        gate->on_rollback = NULL;
        do
                gate_flush(gate);
        while (gate->held.size > 0);
        return 0;
}

Gate *gate_new(sd_event *event, Database *db, void (*on_rollback)(void *userdata), void *userdata) {
        Gate *gate = new0(Gate, 1);

        *gate = (Gate) { .event = event,
                         .db = db,
                         .delay = USEC_INFINITY,
                         .on_rollback = on_rollback,
                         .userdata = userdata };
        database_on_dirty(db, on_dirty, gate);
        (void) sd_event_add_exit(event, &gate->last, on_last, gate);
        return gate;
}

Gate *gate_free(Gate *gate) {
        if (!gate)
                return NULL;

        on_last(NULL, gate);
        database_on_dirty(gate->db, NULL, NULL);
        sd_event_source_disable_unref(gate->soon);
        sd_event_source_disable_unref(gate->later);
        sd_event_source_disable_unref(gate->pause);
        sd_event_source_disable_unref(gate->quiet);
        sd_event_source_disable_unref(gate->last);
        return mfree(gate);
}
