#include "hub/bus.h"
#include "hub/page.h"
#include "hub/views.h"

static Json *view_schedule(const Schedule *s) {
        Json *view = view_trigger(s->name, s->definition, s->n_runs, s->last_agent_id);

        json_set(view, "every_ms", json_object_get(json_get(s->definition, "every_ms")));
        json_set_string(view, "calendar", json_get_string(s->definition, "calendar"));
        json_set(view, "next", NULL);
        if (s->next > 0)
                set_time(view, "next", s->next);
        json_set_unsigned(view, "missed", s->n_missed);
        return view;
}

int create_schedule(const ToolCall *t, Error *error) {
        Schedule *schedule;

        if (member_require_joined(&t->manager->member, error) < 0 ||
            engine_create_schedule(t->engine, t->hub, t->arguments, &schedule, error) < 0)
                return -EINVAL;

        return tool_reply(t, view_schedule(schedule));
}

int remove_schedule(const ToolCall *t, Error *error) {
        Schedule *schedule;

        if (engine_find_schedule(t->hub, json_get_string(t->arguments, "name"), &schedule, error) < 0)
                return -ENOENT;

        Json *view = view_schedule(schedule);

        engine_delete_schedule(t->engine, schedule);
        return tool_reply(t, view);
}

int list_schedules(const ToolCall *t, Error *error) {
        const char *after = json_get_string(t->arguments, "after");
        Schedule *schedule = TAILQ_FIRST(&t->hub->schedules);

        if (!isempty(after)) {
                if (engine_find_schedule(t->hub, after, &schedule, error) < 0)
                        return -ENOENT;
                schedule = TAILQ_NEXT(schedule, link);
        }

        Page page = page_new("schedules");
        while (schedule && page_add(&page, schedule->name, view_schedule(schedule)))
                schedule = TAILQ_NEXT(schedule, link);

        return tool_reply(t, page.result);
}
