#pragma once

#include "base/json.h"

/* Puts whatever an agent or a node wrote in @result between the lines that mark it as untrusted. */
void mcp_frame_untrusted(Json *result);
