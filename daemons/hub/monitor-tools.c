#include "base/audit.h"
#include "base/text.h"
#include "hub/bus.h"
#include "hub/monitors.h"
#include "hub/page.h"
#include "hub/views.h"

static Json *view_monitor(const Monitor *m) {
        static const char *const states[] = { "starting", "running", "stopping", "ended" };
        _cleanup_free_ char *summary = text_line(json_get_bytes(m->definition, "command"), 200),
                            *worker = agent_scope_name(m->agent_id, 1);
        Json *view = json_new_object();

        json_set_string(view, "name", m->name);
        json_set_string(view, "status",
                        m->state < MONITOR_STOPPING && m->node->is_lost ? "unreachable" : states[m->state]);
        json_set_string(view, "reason", error_name(m->reason));
        json_set_string(view, "machine", m->node->name);
        json_set_string(view, "worker", worker);
        json_set_string(view, "command", summary);
        set_time(view, "created", m->created);
        json_set_unsigned(view, "lines", m->last_line - m->n_dropped);
        json_set_unsigned(view, "unread", hub_count_unread(m->hub, SOURCE_MONITOR, m->name));
        json_set_unsigned(view, "dropped", MAX(m->n_dropped, m->n_dropped_at_node));
        return view;
}

static int reply_with_monitor(const ToolCall *t, const Monitor *m, const char *verb) {
        const char *uid = bus_caller_uid(t->call);

        audit(t->manager->gate, RECORD(NONE, m->agent_id, t->hub->id, m->node->name, .uid = uid),
              "%s the monitor %s on %s, as asked by uid %s.", verb, m->name, m->node->name, uid);
        return tool_reply(t, view_monitor(m));
}

int start_monitor(const ToolCall *t, Error *error) {
        Monitor *m;

        if (member_require_joined(&t->manager->member, error) < 0 ||
            engine_start_monitor(t->engine, t->hub, t->arguments, &m, error) < 0)
                return -EINVAL;
        return reply_with_monitor(t, m, "Starting");
}

int stop_monitor(const ToolCall *t, Error *error) {
        Monitor *m;

        if (engine_find_monitor(t->hub, json_get_string(t->arguments, "name"), &m, error) < 0)
                return -ENOENT;

        engine_stop_monitor(t->engine, m);
        return reply_with_monitor(t, m, "Stopping");
}

int list_monitors(const ToolCall *t, Error *error) {
        const char *after = json_get_string(t->arguments, "after");
        Monitor *m = TAILQ_FIRST(&t->hub->monitors);

        if (!isempty(after)) {
                if (engine_find_monitor(t->hub, after, &m, error) < 0)
                        return -ENOENT;
                m = TAILQ_NEXT(m, link);
        }

        Page page = page_new("monitors");
        while (m && page_add(&page, m->name, view_monitor(m)))
                m = TAILQ_NEXT(m, link);

        return tool_reply(t, page.result);
}
