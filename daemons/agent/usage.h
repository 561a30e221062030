#pragma once

#include "base/macro.h"

/* What a turn has spent so far. */
typedef struct Usage {
        uint64_t tokens;
        double cost_usd;
        bool cost_unreported;
} Usage;
