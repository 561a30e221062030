#pragma once

#include "node/manager.h"

/* Answers with Inspected, now or later, unless the hub's channel ends first. */
void inspection_start(Manager *m, Patron *patron, const Channel__Inspect *inspect);
/* Once the launcher's client is gone. */
void inspections_done(Manager *m);
