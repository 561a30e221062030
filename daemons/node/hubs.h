#pragma once

#include "node/manager.h"

/* The channels that hubs open to this node. The void pointers are the Manager. */
void hubs_on_incoming(uint64_t call, void *userdata);
void hubs_send(void *userdata, Patron *patron, const Message *message);
void hubs_archive(void *userdata, Patron *patron, const char *agent_id);

/* Drops every channel, so that all hubs reconcile again. */
void hubs_reset(Manager *m, const Error *why);
/* Tells every hub that this absence is on purpose, and frees the channels. */
void hubs_leave(Manager *m);
/* The machine is about to be suspended, or has woken. */
void hubs_set_asleep(Manager *m, bool is_asleep);
/* ServeHubs= may have changed. */
void hubs_review(Manager *m);
