#pragma once

#include "base/gate.h"
#include "base/log.h"

/* log_record(), once the writes so far are synced, and not at all if they are lost. It asks for no commit of
 * its own. */
void audit(Gate *gate, const Record *record, const char *format, ...) _printf_(3, 4);
