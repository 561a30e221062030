#pragma once

#include "hub/manager.h"

/* Paired phones and browsers. See docs/devices.md. */

/* A pin file that cannot be read shuts out all devices, and nothing else. */
void devices_start(Manager *m);
void devices_done(Manager *m);
/* The relay has come or gone, or the hub has a new identity. */
void devices_relay_changed(Manager *m);

int devices_add_methods(sd_bus *bus, Manager *m);
void pairing_client_gone(Manager *m, const Client *client);
