#pragma once

#include "hub/manager.h"

/* What only the holder of the fleet key does: invite, enrol and revoke. */
int owner_method_invite(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_revoke(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);

void owner_on_incoming(uint64_t call, void *userdata);
/* Tells the relay of revocations that it missed. */
void owner_retry_revocations(Manager *m);
void owner_done(Manager *m);
