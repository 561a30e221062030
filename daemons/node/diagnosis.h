#pragma once

#include "node/manager.h"

/* Diagnose: tries the sandbox, harnesses, credential and repositories side by side, and answers when all
 * have. */
int diagnosis_method(sd_bus_message *call, void *manager, sd_bus_error *bus_error);
/* After the launcher's client is gone. */
void diagnoses_cancel(Manager *m);
