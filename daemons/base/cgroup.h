#pragma once

#include <stdint.h>

/* The path of a file of our own cgroup, or NULL. */
char *cgroup_file(const char *name);
/* How many processes of our cgroup the kernel has killed for lack of memory, or 0 if it does not say. */
uint64_t cgroup_oom_kills(void);
