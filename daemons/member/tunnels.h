#pragma once

#include "base/bus.h"
#include "base/metrics.h"
#include "base/tunnel-text.h"

/* What a hub or node exposes, and what it reaches on other machines. docs/tunnels.md is the manual. */
typedef struct Tunnels Tunnels;
typedef struct Member Member;

Tunnels *tunnels_new(Member *member);
Tunnels *tunnels_free(Tunnels *tunnels);
/* At the start, and on each reload. */
void tunnels_configure(Tunnels *tunnels, const TunnelSettings *settings);
/* Gives open sessions a moment to end, and then ends the event loop. */
void tunnels_stop(Tunnels *tunnels);

/* Cuts every link, since the identity is about to be freed. */
void tunnels_drop_identity(Tunnels *tunnels);
/* Brings up what is stored for the identity's fleet, and ends what was made for another. */
void tunnels_take_identity(Tunnels *tunnels);
/* Cuts the links of revoked keys, and tells the other peers. */
void tunnels_spread_revocations(Tunnels *tunnels);
/* For uplink_take_links(). */
void tunnels_on_link(uint64_t call, void *tunnels);

int tunnels_add_object(Tunnels *tunnels, sd_bus *bus);
void tunnels_add_metrics(const Tunnels *tunnels, Metrics *out);
