#include "base/text.h"
#include "hub/bus.h"
#include "hub/feeds.h"
#include "hub/owner-private.h"
#include "hub/page.h"
#include "hub/views.h"

/* A list_hooks that waits for the relay's counters. */
typedef struct Listing {
        Manager *manager;
        sd_bus_message *call;
        char hub_id[NAME_SIZE], after[NAME_SIZE];
} Listing;

static Json *view_counters(const Mailbox__Hook *hook) {
        Json *view = json_new_object();

        json_set_unsigned(view, "accepted", hook->accepted);
        json_set_unsigned(view, "duplicates", hook->duplicates);
        json_set_unsigned(view, "dropped_rate_limited", hook->dropped_rate_limited);
        json_set_unsigned(view, "dropped_mailbox_full", hook->dropped_mailbox_full);
        json_set_unsigned(view, "rejected_too_large", hook->rejected_too_large);
        json_set_unsigned(view, "failed_authentications", hook->failed_authentications);
        return view;
}

/* @list may be NULL. */
static Json *view_hook(const Hook *hook, const Mailbox__ListHooksResponse *list) {
        Json *view = view_trigger(hook->name, hook->definition, hook->n_runs, hook->last_agent_id);

        json_set_string(view, "hook_id", hook->id);
        json_set_string(view, "url", hook->url);
        json_set_string(view, "auth", hook_is_github(hook) ? "github" : "bearer");
        json_set_unsigned(view, "unmatched", hook->n_unmatched);
        json_set(view, "relay", NULL);
        for (size_t i = 0; list && i < list->n_hooks; i++)
                if (streq(list->hooks[i]->id, hook->id))
                        json_set(view, "relay", view_counters(list->hooks[i]));
        return view;
}

static void on_ready(Manager *m, const Hook *hook, const Error *error, void *userdata) {
        _cleanup_message_ sd_bus_message *call = userdata;

        (void) (error ? bus_reply_error(call, error) : manager_reply_json(m, call, view_hook(hook, NULL)));
}

int create_hook(const ToolCall *t, Error *error) {
        Hook *hook;

        if (member_require_joined(&t->manager->member, error) < 0 || require_relay(t->manager, error) < 0 ||
            engine_create_hook(t->engine, t->hub, t->arguments, &hook, error) < 0)
                return -EINVAL;

        feeds_await(t->manager, hook, on_ready, sd_bus_message_ref(t->call));
        return 0;
}

int revoke_hook(const ToolCall *t, Error *error) {
        Hook *hook;

        if (engine_find_hook(t->engine, t->hub, json_get_string(t->arguments, "name"), &hook, error) < 0)
                return -ENOENT;

        Json *view = view_hook(hook, NULL);

        engine_revoke_hook(t->engine, hook);
        return tool_reply(t, view);
}

static void on_listed(const void *response, const Error *error, void *userdata) {
        _cleanup_free_ Listing *l = userdata;
        _cleanup_message_ sd_bus_message *call = l->call;
        bool is_past = isempty(l->after);
        const Hook *hook;

        /* The hub is stopping. */
        if (!l->manager->gate)
                return;

        Page page = page_new("hooks");
        TAILQ_FOREACH(hook, &l->manager->engine.model.hooks, link) {
                if (!streq(hook->hub->id, l->hub_id))
                        continue;
                if (is_past && !page_add(&page, hook->name, view_hook(hook, response)))
                        break;
                is_past |= streq(hook->name, l->after);
        }
        (void) manager_reply_json(l->manager, call, page.result);
}

int list_hooks(const ToolCall *t, Error *error) {
        const char *after = json_get_string(t->arguments, "after");
        Hook *last = NULL;

        if (!isempty(after) && engine_find_hook(t->engine, t->hub, after, &last, error) < 0)
                return -ENOENT;

        Listing *l = new0(Listing, 1);

        *l = (Listing) { t->manager, sd_bus_message_ref(t->call) };
        STRING_COPY(l->hub_id, t->hub->id);
        STRING_COPY(l->after, last ? last->name : "");
        if (t->hub->n_hooks > 0 && uplink_connection(t->manager->member.uplink))
                (void) feeds_list(t->manager, on_listed, l);
        else
                on_listed(NULL, NULL, l);
        return 0;
}
