#pragma once

#include "base/macro.h"

/* What the agent's home, its /var/tmp and perhaps the workspace take. Falls short if counting takes long. */
uint64_t disk_usage(bool with_workspace);
