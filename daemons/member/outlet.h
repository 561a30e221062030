#pragma once

#include "base/gate.h"
#include "member/channel.h"

/* A peer's channel of the moment, if it has one. What was meant for one channel must not go into the next,
 * ahead of its reconciliation, so the owner raises the generation for each. It must outlive what the gate
 * holds. */
typedef struct Outlet {
        Channel *channel;
        uint64_t generation;
} Outlet;

/* Sends @message once the writes so far are synced. @hold is gate_hold() or gate_hold_lazily(). */
void outlet_send(Outlet *outlet, const Message *message, Gate *gate,
                 void (*hold)(Gate *, GateRelease, void *));
