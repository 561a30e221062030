#pragma once

#include <stdint.h>

/* How many processes of our cgroup the kernel has killed for lack of memory, or 0 if it does not say. */
uint64_t oom_kill_count(void);
