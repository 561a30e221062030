#pragma once

#include "base/bytes.h"
#include "worker.pb-c.h"

/* Appends the framed Sight that @look gives of the directory @top, or of why it gives none. */
void look_take(const char *top, const Worker__Look *look, Buffer *out);
