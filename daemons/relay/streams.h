#pragma once

#include "relay/manager.h"

/* The long-lived calls, as the router's streams: sessions, and the two halves of a route. */
extern const RouterActions stream_actions;

void stream_serve_session(Manager *m, Call *call, const Key *key_hash, uint64_t connection);
void stream_serve_dial(Manager *m, Call *call, Machine *machine, const char *target);
void stream_serve_link(Manager *m, Call *call, Machine *machine, const char *target);
void stream_serve_accept(Manager *m, Call *call, Machine *machine, const char *route_id);
