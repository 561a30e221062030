#pragma once

#include "nfltrctl/client.h"

/* Hub.PeekInbox: what has landed after @after_seq and nobody has, waiting up to @timeout_ms for it. */
static inline int inbox_peek(Client *hub, const char *hub_id, uint64_t after_seq, uint64_t timeout_ms,
                             Json **ret, Error *error) {
        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, hub_id);

        return client_call_json(hub, (Method) { "PeekInbox", path, HUB_INTERFACE }, ret, error, "tt",
                                after_seq, timeout_ms);
}
