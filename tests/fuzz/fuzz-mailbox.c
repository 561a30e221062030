/* Requests to the rules of mailboxes. An input is a row of: a byte for the operation, one for the caller and
 * what follows the job, one for the request's size, and the request. */

#include "base/proto.h"
#include "fuzz.h"
#include "mailbox-rig.h"

#define HOOK_ID "0123456789abcdef0123456789abcdef"

static const ProtobufCMessageDescriptor *const request_types[] = {
        [MAILBOX_APPEND] = &mailbox__append_request__descriptor,
        [MAILBOX_PULL] = &mailbox__pull_request__descriptor,
        [MAILBOX_ACK] = &mailbox__ack_request__descriptor,
        [MAILBOX_DELETE] = &mailbox__delete_request__descriptor,
        [MAILBOX_LIST] = &mailbox__empty__descriptor,
        [MAILBOX_CREATE_HOOK] = &mailbox__create_hook_request__descriptor,
        [MAILBOX_REVOKE_HOOK] = &mailbox__revoke_hook_request__descriptor,
        [MAILBOX_LIST_HOOKS] = &mailbox__empty__descriptor,
        [MAILBOX_POST] = &mailbox__envelope__descriptor,
        [MAILBOX_SWEEP] = &mailbox__empty__descriptor,
};

static void check_pull(const MailboxJob *job) {
        const Mailbox__PullResponse *response = job->response;
        uint64_t seq = ((const Mailbox__PullRequest *) job->request)->after_seq;

        for (size_t i = 0; i < response->n_envelopes; i++) {
                assert(response->envelopes[i]->seq > seq && response->envelopes[i]->delivery_count > 0);
                seq = response->envelopes[i]->seq;
        }
}

/* Loading gives back what memory had, once both have dropped what is expired. */
static void check_restart(MailboxRig *rig) {
        (void) mailbox_rig_serve(rig, "ax", (MailboxJob) { MAILBOX_SWEEP });
        mailbox_rig_commit(rig, COLLECT_NONE);

        MailboxTotals before = rig->tables.mailboxes.totals;

        mailbox_rig_restart(rig);
        (void) mailbox_rig_serve(rig, "ax", (MailboxJob) { MAILBOX_SWEEP });
        assert(memcmp(&before, &rig->tables.mailboxes.totals, sizeof(before)) == 0);
}

void fuzz(Bytes input) {
        _cleanup_(mailbox_rig_done) MailboxRig rig;

        mailbox_rig_init(&rig);
        while (input.size >= 3) {
                MailboxOperation operation = input.data[0] % ELEMENTSOF(request_types);
                Bytes encoded = bytes_head(bytes_skip(input, 3), input.data[2]);
                _cleanup_proto_ void *request = proto_unpack(request_types[operation], encoded);
                uint8_t choice = input.data[1];
                const char caller[] = { "ab"[choice & 1], "xy"[(choice >> 1) & 1] };

                input = bytes_skip(input, 3 + encoded.size);
                if (request &&
                    mailbox_rig_serve(&rig, caller,
                                      (MailboxJob) { operation, .request = request, .hook_id = HOOK_ID }) ==
                            ERROR_NONE &&
                    operation == MAILBOX_PULL)
                        check_pull(&rig.job);

                rig.now += choice & 4 ? USEC_PER_DAY : 0;
                if (choice >> 3 == 1)
                        check_restart(&rig);
                else if (choice >> 3 == 2)
                        mailbox_rig_commit(&rig, COLLECT_ALL);
                else if (choice >> 3 == 3)
                        mailboxes_forget(&rig.tables.mailboxes, "a", choice & 1 ? "x" : "");
        }
        check_restart(&rig);
}

static void add_step(Buffer *seed, MailboxOperation operation, const void *request) {
        buffer_append(seed, BYTES(((uint8_t[]) { operation, 0,
                                                 (uint8_t) protobuf_c_message_get_packed_size(request) }),
                                  3));
        proto_pack(seed, request);
        fuzz_add_seed(buffer_bytes(seed));
}

void fuzz_make_seeds(void) {
        Mailbox__CreateHookRequest create = MAILBOX__CREATE_HOOK_REQUEST__INIT;
        Mailbox__RevokeHookRequest revoke = MAILBOX__REVOKE_HOOK_REQUEST__INIT;
        Mailbox__AppendRequest append = MAILBOX__APPEND_REQUEST__INIT;
        Mailbox__DeleteRequest delete = MAILBOX__DELETE_REQUEST__INIT;
        Mailbox__PullRequest pull = MAILBOX__PULL_REQUEST__INIT;
        Mailbox__AckRequest ack = MAILBOX__ACK_REQUEST__INIT;
        Mailbox__Envelope post = MAILBOX__ENVELOPE__INIT;
        _cleanup_buffer_ Buffer seed = {};

        create.id = revoke.id = (char *) HOOK_ID;
        create.kind = MAILBOX__HOOK_KIND__HOOK_KIND_GITHUB;
        create.verifier = append.payload = post.payload = proto_field(bytes_from_string(HOOK_ID));
        append.mailbox = append.idempotency_key = delete.mailbox = (char *) "m";
        append.ttl_seconds = 1;
        ack.through_seq = UINT64_MAX;

        add_step(&seed, MAILBOX_CREATE_HOOK, &create);
        add_step(&seed, MAILBOX_POST, &post);
        add_step(&seed, MAILBOX_APPEND, &append);
        for (int i = 0; i < 2; i++) {
                pull.mailbox = ack.mailbox = (char *) (i ? "m" : HOOK_MAILBOX_PREFIX HOOK_ID);
                add_step(&seed, MAILBOX_PULL, &pull);
                add_step(&seed, MAILBOX_ACK, &ack);
        }
        add_step(&seed, MAILBOX_DELETE, &delete);
        add_step(&seed, MAILBOX_REVOKE_HOOK, &revoke);
}
