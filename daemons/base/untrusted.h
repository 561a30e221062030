#pragma once

#include "base/bytes.h"

/* Appends @text for a model to read, between two marker lines that it cannot imitate. */
void text_append_untrusted(Buffer *out, Bytes text);
/* The same, with markers that tell the model that the owner wrote it. */
void text_append_from_owner(Buffer *out, Bytes text);
