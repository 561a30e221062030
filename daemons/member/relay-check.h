#pragma once

#include "member/member.h"

/* Member1.CheckRelay. It dials afresh, since a session outlives the certificate that it began with. */
int relay_check_method(sd_bus_message *call, void *member, sd_bus_error *bus_error);
void relay_checks_cancel(Member *member);
