#pragma once

#include "base/json.h"

/* @path is for the error. @ret is the caller's to free even after one. */
int hook_settings_parse(const char *path, Bytes text, Json **ret, Error *error);
/* Makes @wanted, or nothing, the only Stop hook of ours. */
void hook_settings_set(Json *settings, Json *wanted);
