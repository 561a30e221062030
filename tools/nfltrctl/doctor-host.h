#pragma once

#include "base/findings.h"
#include "base/layout.h"

/* The checks that need no daemon. */

/* Returns false if the daemon's service is known to be down. */
bool check_units(Json *findings, const Layout *layout, const char *daemon);
void check_lingering(Json *findings, const Layout *layout);
/* @keep_free is a node's setting, or 0. */
void check_disk(Json *findings, const Layout *layout, const char *daemon, uint64_t keep_free);
/* Whether anything listens at the address that the relay puts into tokens. */
void check_relay_address(Json *findings, const char *address);
