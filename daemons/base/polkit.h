#pragma once

#include "base/bus.h"

/* Holds each method call on @bus until polkit has allowed it. Root needs no polkit, and neither do
 * introspection and reading properties, which therefore show no prompt or result. */
typedef struct Polkit Polkit;

int polkit_guard(sd_bus *bus, const char *(*action)(sd_bus_message *call), Polkit **ret);
Polkit *polkit_free(Polkit *polkit);
