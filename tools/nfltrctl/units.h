#pragma once

#include "base/layout.h"

/* The service manager's side of setting up. Under `up` there is none, and these do nothing. */

/* Checks that the units can be managed at all. A user who has no service manager gets one by lingering. */
int units_prepare(const Layout *layout, Error *error);
/* @arguments are systemctl's, with spaces between them. */
int units_control(const Layout *layout, const char *arguments, Error *error);
/* @command, on the daemon's service. */
int units_control_daemon(const Layout *layout, const char *command, const char *daemon, Error *error);
bool units_is_active(const Layout *layout, const char *unit);
/* Makes the relay's socket unit listen on @address. Returns 1 if that is a change. */
int units_set_relay_listener(const Layout *layout, const char *address, Error *error);
/* What that has set, or NULL. */
char *units_relay_listener(const Layout *layout);
/* Lets a user's units run while that user is logged out. */
void units_linger(const Layout *layout);
