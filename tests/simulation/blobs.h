#pragma once

#include "world.h"

/* Blobs, in one seed of eight. */

#define SCRIPTS_MAX 4

/* scripts.c: who puts, reads and deletes them */
void scripts_plan(usec_t window);
/* NULL past the last. */
const Host *script_host(unsigned number, const char **ret_account);
bool scripts_are_done(void);
void scripts_reset(void);

/* filesystem.c */
void filesystem_lose_power(void);
bool filesystem_has_files(void);
/* Whether a descriptor is open. */
bool filesystem_is_in_use(void);
void filesystem_done(void);

/* relay.c */
bool relay_has_transfers(const char *account);
