#pragma once

#include "base/findings.h"
#include "base/layout.h"

/* The checks that need no daemon. */

/* Returns false if the daemon's service is known to be down. */
bool check_units(Json *findings, const Layout *layout, const char *daemon);
void check_lingering(Json *findings, const Layout *layout);
void check_disk(Json *findings, const Layout *layout, const char *daemon);
/* Whether anything listens at the address that the relay puts into tokens. */
void check_relay_address(Json *findings, const char *address);
