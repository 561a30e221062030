/* The inbox resource: a look at what has not been delivered, and word of each completion. It consumes
 * nothing. */

#include "nfltrctl/inbox.h"
#include "nfltrctl/mcp.h"

#define SUBSCRIPTIONS_MAX 64
#define RECONNECT_INTERVAL USEC_PER_SEC

Json *mcp_inbox_describe(void) {
        Json *resource = json_new_object();

        json_set_string(resource, "uri", INBOX_URI);
        json_set_string(resource, "name", "inbox");
        json_set_string(
                resource, "description",
                "The completions that wait_for_agents has not returned yet. Reading consumes nothing.");
        json_set_string(resource, "mimeType", "application/json");
        return resource;
}

static int peek(Mcp *m, Json **ret, Error *error) {
        int r = mcp_attach(m, error);

        return r < 0 ? r : inbox_peek(&m->hub, m->hub_id, 0, 0, ret, error);
}

int mcp_inbox_read(Mcp *m, Json **ret, Error *error) {
        _cleanup_json_ Json *inbox = NULL;

        int r = peek(m, &inbox, error);
        if (r < 0)
                return r;

        *ret = json_new_object();
        json_set_string(*ret, "uri", INBOX_URI);
        json_set_string(*ret, "mimeType", "application/json");
        json_set_string(*ret, "text", json_format(inbox));
        return 0;
}

static void announce(Mcp *m, uint64_t seq) {
        if (EXCHANGE(m->inbox.last_seq, seq) >= seq)
                return;

        for (size_t i = 0; i < json_length(m->inbox.subscriptions); i++) {
                Json *params = json_new_object(), *id = json_at(m->inbox.subscriptions, i);

                json_set_string(params, "uri", INBOX_URI);
                if (id)
                        json_set(json_set(params, "_meta", json_new_object()), META("subscriptionId"),
                                 json_object_get(id));
                (void) mcp_send_notification("notifications/resources/updated", params);
        }
}

/* Completed and Event both start with the seq. */
static int on_completed(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        Mcp *m = userdata;
        uint64_t seq;

        if (sd_bus_message_read(message, "t", &seq) > 0 && seq > m->inbox.last_seq)
                announce(m, seq);
        return 0;
}

static bool is_watching(const Mcp *m) {
        return m->inbox.match && sd_bus_slot_get_bus(m->inbox.match) == m->hub.bus;
}

/* The look after the match finds what landed while there was no connection. */
static void watch(Mcp *m) {
        _cleanup_json_ Json *inbox = NULL;
        Error ignored;

        m->inbox.match = sd_bus_slot_unref(m->inbox.match);
        if (mcp_attach(m, &ignored) < 0)
                return;

        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, m->hub_id);
        if (!sd_bus_is_bus_client(m->hub.bus))
                (void) sd_bus_call_method(m->hub.bus, NULL, "/org/freedesktop/DBus", "org.freedesktop.DBus",
                                          "AddMatch", NULL, NULL, "s", "type='signal'");
        if (sd_bus_match_signal(m->hub.bus, &m->inbox.match,
                                sd_bus_is_bus_client(m->hub.bus) ? HUB_BUS_NAME : NULL, path, HUB_INTERFACE,
                                NULL, on_completed, m) >= 0 &&
            peek(m, &inbox, &ignored) >= 0)
                announce(m, json_get_unsigned(inbox, "last_seq"));
}

usec_t mcp_inbox_advance(Mcp *m) {
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (json_length(m->inbox.subscriptions) == 0 || is_watching(m))
                return USEC_INFINITY;
        if (now < m->inbox.retry_at)
                return m->inbox.retry_at - now;

        /* Nobody is waiting on this, so a hub that is down must not hold up requests. */
        usec_t patience = EXCHANGE(m->hub.patience, 0);
        watch(m);
        m->hub.patience = patience;
        m->inbox.retry_at = now + RECONNECT_INTERVAL;
        return 0;
}

void mcp_inbox_unsubscribe(Mcp *m, Json *id) {
        for (size_t i = json_length(m->inbox.subscriptions); i > 0; i--)
                if (json_object_equal(json_at(m->inbox.subscriptions, i - 1), id))
                        (void) json_object_array_del_idx(m->inbox.subscriptions, i - 1, 1);
}

bool mcp_inbox_subscribe(Mcp *m, Json *id) {
        mcp_inbox_unsubscribe(m, id);
        if (json_length(m->inbox.subscriptions) >= SUBSCRIPTIONS_MAX)
                return false;

        if (json_length(m->inbox.subscriptions) == 0)
                watch(m);
        json_append(m->inbox.subscriptions, json_object_get(id));
        return true;
}

void mcp_inbox_done(McpInbox *inbox) {
        sd_bus_slot_unref(inbox->match);
        json_object_put(inbox->subscriptions);
}
