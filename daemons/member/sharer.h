#pragma once

#include "member/member.h"

/* The shares of a hub or node: servers of this machine to which the relay gives public addresses. */

/* Offers those that persist as soon as the machine is connected. */
void sharer_start(Member *member);
void sharer_stop(Member *member);
/* The session at the relay has come or gone, or the identity has changed. */
void sharer_follow_uplink(Member *member);
int sharer_add_object(Member *member, sd_bus *bus);
void sharer_add_metrics(const Member *member, Metrics *out);
