#include "conversation.h"
#include "fuzz.h"

/* Each message comes from the turns' own hub, and then from another. */
void fuzz(Bytes input) {
        Channel__Reconcile reconcile = CHANNEL__RECONCILE__INIT;
        HubRig *rig = conversation_start();
        _cleanup_buffer_ Buffer frames = {};

        node_rig_receive(rig->nodes[0], 1, MESSAGE(RECONCILE, reconcile, &reconcile));
        buffer_append(&frames, input);
        for (Message *m; (m = conversation_next(&frames)); proto_free(m))
                for (unsigned hub = 0; hub < RIG_HUBS; hub++) {
                        node_rig_receive(rig->nodes[0], hub, m);
                        node_rig_commit(rig->nodes[0]);
                }
        conversation_end(rig);
}

void fuzz_make_seeds(void) {
        conversation_make_seeds(false);
}
