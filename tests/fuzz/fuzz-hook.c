/* What a relay hands a hub's hook. */

#include "base/proto.h"
#include "base/text.h"
#include "fuzz.h"
#include "hub-rig.h"
#include "hub/event-store.h"
#include "hub/hooks.h"

void fuzz(Bytes input) {
        static const char text[] = "{\"name\": \"ci\", \"auth\": \"github\", \"match\": {\"a.b\": \"c d\"}}";
        _cleanup_proto_ Mailbox__PullResponse *response =
                proto_unpack(&mailbox__pull_response__descriptor, input);
        _cleanup_json_ Json *definition = NULL;
        const Completion *c;
        Error error;
        Hook *hook;

        if (!response)
                return;

        HubRig *rig = hub_rig_new(1);

        rig_check(json_parse(bytes_from_string(text), &definition, &error), &error);
        rig_check(engine_create_hook(&rig->engine, rig->hub, definition, &hook, &error), &error);
        engine_hook_pulled(&rig->engine, hook, response);

        size_t n_events = rig->hub->n_inbox;

        hub_rig_commit(rig);
        hub_rig_restart(rig);
        engine_hook_pulled(&rig->engine, TAILQ_FIRST(&rig->engine.model.hooks), response);
        assert(rig->hub->n_inbox == n_events);

        TAILQ_FOREACH(c, &rig->hub->inbox, inbox_link) {
                _cleanup_buffer_ Buffer body = {};

                load_event_text(rig->db, c, 0, SIZE_MAX, &body);
                assert(body.size == c->answer_size && text_is_utf8(buffer_bytes(&body)));
                assert(isempty(c->event->type) || name_is_valid(c->event->type));
        }
        hub_rig_free(rig);
}

void fuzz_make_seeds(void) {
        static const char *const bodies[] = { "{\"a\": {\"b\": \"c d\"}}",
                                              "payload=%7B%22a%22:%7B%22b%22:%22c+d%22}}" };
        Mailbox__Envelope envelopes[] = { MAILBOX__ENVELOPE__INIT, MAILBOX__ENVELOPE__INIT };
        Mailbox__PullResponse response = MAILBOX__PULL_RESPONSE__INIT;
        _cleanup_buffer_ Buffer seed = {};

        for (size_t i = 0; i < ELEMENTSOF(envelopes); i++) {
                envelopes[i].seq = i + 1;
                envelopes[i].event = "push";
                envelopes[i].payload = proto_field(bytes_from_string(bodies[i]));
        }
        response.envelopes = (Mailbox__Envelope *[]) { envelopes, envelopes + 1 };
        response.n_envelopes = ELEMENTSOF(envelopes);
        proto_pack(&seed, &response);
        fuzz_add_seed(buffer_bytes(&seed));
}
