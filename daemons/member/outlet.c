#include "member/outlet.h"

typedef struct HeldMessage {
        Outlet *outlet;
        uint64_t generation;
        Buffer framed;
} HeldMessage;

static void release(void *payload, const Error *error) {
        HeldMessage *held = payload;

        if (!error && held->outlet->channel && held->outlet->generation == held->generation)
                channel_send_framed(held->outlet->channel, buffer_bytes(&held->framed));
        buffer_done(&held->framed);
        free(held);
}

void outlet_send(Outlet *outlet, const Message *message, Gate *gate,
                 void (*hold)(Gate *, GateRelease, void *)) {
        HeldMessage *held = new0(HeldMessage, 1);

        *held = (HeldMessage) { outlet, outlet->generation };
        frame_pack(&held->framed, message);
        hold(gate, release, held);
}
