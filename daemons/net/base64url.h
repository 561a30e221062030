#pragma once

#include "base/json.h"

char *base64_encode(Bytes bytes);
/* Without padding. */
char *base64url_encode(Bytes bytes);
/* Appends to @out. It takes the digits of plain base64 too. */
int base64url_decode(const char *text, Buffer *out);

void json_set_base64url(Json *object, const char *key, Bytes bytes);
/* These fail if the member is missing, and the second unless it has exactly @size bytes. */
int json_get_base64url(Json *object, const char *key, Buffer *out);
int json_copy_base64url(Json *object, const char *key, void *ret, size_t size);
