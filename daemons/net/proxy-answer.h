#pragma once

#include "base/bytes.h"

/* The final status in a proxy's answer to CONNECT, 0 if more bytes are needed, or a negative errno. */
int proxy_answer_status(Bytes answer);
