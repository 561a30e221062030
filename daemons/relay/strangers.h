#pragma once

#include "base/index.h"

/* Connections that have shown no valid key. Many machines may share an address, so none is ever refused:
 * the oldest stranger makes way for the newest. */

#define STRANGERS_MAX 8192
#define STRANGERS_PER_ADDRESS_MAX 2048

typedef struct Origin Origin;

typedef struct Stranger {
        /* NULL once it is no stranger. */
        Origin *origin;
        TAILQ_ENTRY(Stranger) link, origin_link;
} Stranger;

typedef struct Strangers {
        Index origins;
        TAILQ_HEAD(, Stranger) all;
        size_t n;
} Strangers;

/* Returns the stranger that has to make way, if any. */
Stranger *strangers_add(Strangers *strangers, Stranger *stranger, const char *address);
void strangers_remove(Strangers *strangers, Stranger *stranger);
