#include "conversation.h"
#include "fuzz.h"

void fuzz(Bytes input) {
        HubRig *rig = conversation_start();
        _cleanup_buffer_ Buffer frames = {};

        buffer_append(&frames, input);
        for (Message *m; (m = conversation_next(&frames)); proto_free(m)) {
                /* A report counts only at the start of a channel. */
                if (m->kind_case == CHANNEL__MESSAGE__KIND_REPORT || !rig->is_linked[0])
                        hub_rig_link(rig, 0);
                engine_node_message(&rig->engine, hub_rig_node(rig, 0), m);
        }
        conversation_end(rig);
}

void fuzz_make_seeds(void) {
        conversation_make_seeds(true);
}
