#pragma once

#include "base/bytes.h"

/* A request's headers in one block: names in lower case and values in turn, each with a NUL after it. */
void fields_add(Buffer *fields, Bytes name, Bytes value);
#define FIELDS_FOREACH(name, value, fields)                                                               \
        for (const char *name = (const char *) (fields).data, *name##_end = name + (fields).size, *value; \
             (name) < name##_end && ((value) = (name) + strlen(name) + 1);                                \
             (name) = (value) + strlen(value) + 1)
/* The last one of that name, or NULL. */
const char *fields_find(Bytes fields, const char *name);
