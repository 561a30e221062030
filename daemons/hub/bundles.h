#pragma once

#include "hub/manager.h"

/* Local repositories, as the bundles that nfltrctl has sent. Each builds on those before it. */
int bundles_method_list(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int bundles_method_append(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
