#pragma once

#include "base/layout.h"

/* Units do not see the caller's shell, so this saves its proxy and CA in network.conf. What the shell does
 * not set stays as it is. */
int network_adopt(const Layout *layout, Error *error);
