#pragma once

#include "base/error.h"

/* Fails, naming the packages to install, unless all of @daemons ("hub node") are installed. */
int packages_require(const char *daemons, Error *error);
