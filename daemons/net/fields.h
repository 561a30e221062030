#pragma once

#include "base/bytes.h"

/* A request's headers in one block: names in lower case and values in turn, each with a NUL after it. */
void fields_add(Buffer *fields, Bytes name, Bytes value);
/* The last one of that name, or NULL. */
const char *fields_find(Bytes fields, const char *name);
