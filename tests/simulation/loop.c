/* One event loop and one clock for all hosts. It stands in for base/timer.c, base/clock.c and sd-event. */

#include "world.h"

#define EVENTS_PER_INSTANT_MAX 100000

struct sd_event_source {
        Host *host;
        usec_t when;
        int64_t priority;
        bool is_armed;
        TAILQ_ENTRY(sd_event_source) link;

        /* One of these. An action's source frees itself. */
        sd_event_time_handler_t on_time;
        sd_event_handler_t on_defer;
        Action action;
        void *userdata;
};

static TAILQ_HEAD(, sd_event_source) agenda = TAILQ_HEAD_INITIALIZER(agenda);

static void disarm(sd_event_source *s) {
        if (s && EXCHANGE(s->is_armed, false))
                TAILQ_REMOVE(&agenda, s, link);
}

static void arm(sd_event_source *s, usec_t when) {
        sd_event_source *next;

        disarm(s);
        s->is_armed = true;
        s->when = when;

        TAILQ_FOREACH(next, &agenda, link)
                if (next->when > when || (next->when == when && next->priority > s->priority)) {
                        TAILQ_INSERT_BEFORE(next, s, link);
                        return;
                }
        TAILQ_INSERT_TAIL(&agenda, s, link);
}

static sd_event_source *source_new(sd_event_source template) {
        sd_event_source *s = new0(sd_event_source, 1);

        *s = template;
        return s;
}

sd_event_source *sd_event_source_disable_unref(sd_event_source *s) {
        disarm(s);
        return mfree(s);
}

int sd_event_source_set_enabled(sd_event_source *s, int enabled) {
        assert(enabled == SD_EVENT_OFF);
        disarm(s);
        return 0;
}

/* Whole milliseconds make events coincide, so that they share a commit. */
static usec_t after(usec_t delay) {
        return (world.now + delay + USEC_PER_MSEC - 1) / USEC_PER_MSEC * USEC_PER_MSEC;
}

void timer_arm(sd_event *event, sd_event_source **source, usec_t delay, sd_event_time_handler_t callback,
               void *userdata) {
        if (delay == USEC_INFINITY)
                return disarm(*source);

        if (!*source)
                *source = source_new(
                        (sd_event_source) { (Host *) event, .on_time = callback, .userdata = userdata });
        arm(*source, after(delay));
}

void defer_arm(sd_event *event, sd_event_source **source, int64_t priority, sd_event_handler_t callback,
               void *userdata) {
        if (!*source)
                *source = source_new((sd_event_source) { (Host *) event, .priority = priority,
                                                         .on_defer = callback, .userdata = userdata });
        if (!(*source)->is_armed)
                arm(*source, world.now);
}

void later(Host *host, usec_t delay, Action action, void *userdata) {
        if (delay != USEC_INFINITY && (!host || host->is_running))
                arm(source_new((sd_event_source) { host, .action = action, .userdata = userdata }),
                    after(delay));
}

void loop_forget(Host *host) {
        TAILQ_FOREACH_SAFE(s, &agenda, link)
                if (s->action && s->host == host)
                        sd_event_source_disable_unref(s);
}

static void dispatch(sd_event_source *s) {
        disarm(s);
        world.current = s->host;

        if (s->action) {
                s->action(s->userdata);
                free(s);
        } else if (s->on_time)
                (void) s->on_time(s, world.now, s->userdata);
        else
                (void) s->on_defer(s, s->userdata);
        hosts_reap();
}

void loop_run_until(usec_t when) {
        unsigned n_events = 0;

        for (sd_event_source *s; (s = TAILQ_FIRST(&agenda)) && s->when <= when;) {
                n_events = EXCHANGE(world.now, s->when) == s->when ? n_events + 1 : 0;
                require(n_events < EVENTS_PER_INSTANT_MAX, "A daemon is spinning.");

                if (s->host && s->host->frozen_until > world.now)
                        arm(s, after(s->host->frozen_until - world.now));
                else
                        dispatch(s);
        }
        world.now = when;
}

usec_t clock_now(clockid_t clock) {
        return clock == CLOCK_REALTIME ? world.now + world.current->wall_offset :
                                         world.now - world.current->booted;
}

usec_t steady_now(void) {
        return world.now + world.current->steady_offset;
}
