/* What happens at a time: an event or a spawn. A run shares its commit with the time of the next. */

#include "base/text.h"
#include "hub/calendar.h"
#include "hub/engine-private.h"

#define SCHEDULES_PER_HUB_MAX 100
#define INTERVAL_MIN_MS 1000
#define MISSED_COUNTED_MAX 1000
/* The clock may be set meanwhile. */
#define CHECK_INTERVAL USEC_PER_MINUTE

static usec_t duration_of(Json *definition, const char *key) {
        return json_get_unsigned(definition, key) * USEC_PER_MSEC;
}

static usec_t delay_of(Json *definition) {
        return duration_of(definition, "in_ms") + duration_of(definition, "every_ms");
}

/* Moves on to the first run after now. Returns how many came in between. */
static uint64_t advance(const Engine *e, Schedule *s) {
        usec_t interval = duration_of(s->definition, "every_ms");
        time_t now = (time_t) (e->time_of_day / USEC_PER_SEC), next = (time_t) (s->next / USEC_PER_SEC);
        uint64_t n_passed = 0;
        Calendar calendar;
        Error error;

        if (interval > 0) {
                n_passed = (e->time_of_day - s->next) / interval;
                s->next += (n_passed + 1) * interval;
                return n_passed;
        }

        s->next = 0;
        if (calendar_parse(strempty(json_get_string(s->definition, "calendar")), &calendar, &error) < 0)
                return 0;

        while ((next = calendar_next(&calendar, next)) > 0 && next <= now)
                if (++n_passed == MISSED_COUNTED_MAX)
                        next = now;
        s->next = (usec_t) next * USEC_PER_SEC;
        return n_passed;
}

/* Runs do not pile up behind an agent that is still at work, or an event that nobody has taken. */
static bool is_held_up(const Engine *e, const Schedule *s) {
        const Completion *c;

        if (s->n_runs > 0 && s->hub->n_inbox >= UNREAD_MAX)
                return true;

        TAILQ_FOREACH(c, &s->hub->inbox, inbox_link)
                if (c->seq >= s->last_seq)
                        break;
        return (c && c->seq == s->last_seq) || agent_is_at_work(e, s->last_agent_id);
}

static void fire(Engine *e, Schedule *s, usec_t due) {
        HubEvent event = { s->hub, SOURCE_SCHEDULE, .time = due, .number = ++s->n_runs,
                           .n_dropped = EXCHANGE(s->n_missed, 0) };

        STRING_COPY(event.source, s->name);
        if (!trigger_spawn(e, s->definition, &event, json_get_bytes(s->definition, "text"),
                           s->last_agent_id))
                s->last_seq = s->hub->last_seq;
}

static void run_if_due(Engine *e, Schedule *s) {
        usec_t due = s->next;
        bool is_due = due > 0 && due <= e->time_of_day;

        /* After a boot or a night's sleep the network takes a while, and a spawn would fail meanwhile. */
        if (is_due && !s->is_restored && json_get(s->definition, "prompt") && !relay_is_up(e))
                return;

        bool is_restored = EXCHANGE(s->is_restored, false);

        if (is_due) {
                s->n_missed += advance(e, s);
                if (is_restored || is_held_up(e, s))
                        s->n_missed++;
                else
                        fire(e, s, due);
        } else if (!json_get(s->definition, "calendar"))
                /* The clock may have been set back. */
                s->next = MIN(due, e->time_of_day + delay_of(s->definition));

        if (s->next != due || is_restored)
                e->writes->save_schedule(e->store, s, false);
        if (s->next > 0)
                tick_by(e, e->now + MIN(s->next - e->time_of_day, CHECK_INTERVAL));
        else if (is_due)
                serve_waiters(e, s->hub);
}

void run_schedules(Engine *e) {
        Schedule *s;
        Hub *hub;

        TAILQ_FOREACH(hub, &e->model.hubs, link)
                TAILQ_FOREACH(s, &hub->schedules, link)
                        run_if_due(e, s);
}

static int first_run(const Engine *e, Json *definition, usec_t *ret, Error *error) {
        const char *text = json_get_string(definition, "calendar");
        Calendar calendar;

        if (!!text + !!json_get(definition, "in_ms") + !!json_get(definition, "every_ms") != 1)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "Say when, in exactly one way: after a delay, at an interval, or by calendar.");
        if (json_get(definition, "every_ms") && json_get_unsigned(definition, "every_ms") < INTERVAL_MIN_MS)
                return error_set(error, ERROR_INVALID_ARGUMENT, "An interval is at least a second.");

        *ret = e->time_of_day + delay_of(definition);
        if (!text)
                return 0;
        if (calendar_parse(text, &calendar, error) < 0)
                return -EINVAL;

        *ret = (usec_t) calendar_next(&calendar, (time_t) (e->time_of_day / USEC_PER_SEC)) * USEC_PER_SEC;
        return *ret > 0 ? 0 :
                          error_set(error, ERROR_INVALID_ARGUMENT, "\"%s\" is in the past, or never comes.",
                                    text);
}

/* One that is over gives up its name, and if need be its place. */
static int make_room(Engine *e, Hub *hub, const char *name, Error *error) {
        Schedule *s;

        if (engine_find_schedule(hub, name, &s, error) >= 0 && s->next > 0)
                return error_set(error, ERROR_ALREADY_EXISTS,
                                 "There is a schedule %s already. Delete it, or choose another name.", name);
        if (hub->n_inbox >= UNREAD_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "%d results and events wait in this hub id. Collect them first.",
                                 UNREAD_MAX);

        if (!s && hub->n_schedules >= SCHEDULES_PER_HUB_MAX) {
                TAILQ_FOREACH(s, &hub->schedules, link)
                        if (s->next == 0)
                                break;
                if (!s)
                        return error_set(error, ERROR_LIMIT_EXCEEDED,
                                         "A hub id has at most %d schedules. Delete one.",
                                         SCHEDULES_PER_HUB_MAX);
        }
        if (s)
                engine_delete_schedule(e, s);
        return 0;
}

int engine_find_schedule(const Hub *hub, const char *typed, Schedule **ret, Error *error) {
        return FIND_SOURCE(&hub->schedules, hub, "schedule", typed, ret, error);
}

int engine_create_schedule(Engine *e, Hub *hub, Json *definition, Schedule **ret, Error *error) {
        char name[NAME_SIZE];
        usec_t next = 0;

        if (name_normalize(json_get_string(definition, "name"), name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A schedule's name is " NAME_RULE ".");
        if (engine_find_schedule(hub, name, ret, error) >= 0 &&
            trigger_is_repeat((*ret)->definition, definition))
                return 0;
        if (first_run(e, definition, &next, error) < 0 || trigger_check(definition, error) < 0 ||
            make_room(e, hub, name, error) < 0)
                return -EINVAL;

        *ret = model_add_schedule(hub, name, definition);
        (*ret)->next = next;
        e->writes->save_schedule(e->store, *ret, true);
        tick_by(e, e->now);
        return 0;
}

void engine_delete_schedule(Engine *e, Schedule *s) {
        Hub *hub = s->hub;

        e->writes->delete_schedule(e->store, s);
        model_remove_schedule(s);
        serve_waiters(e, hub);
}
