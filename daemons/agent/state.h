#pragma once

#include "base/bytes.h"

/* What the worker remembers between an agent's turns: small files in ~/.nfltr. The agent can change them,
 * which harms nobody else. */
char *state_path(const char *name);
bool state_has(const char *name);
/* Returns NULL if there is no such file. */
char *state_read(const char *name);
int state_write(const char *name, Bytes data);
void state_forget(const char *name);
