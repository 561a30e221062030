/* Identities without cryptography, which would take most of the time. A handshake swaps Principals in the
 * clear. It stands in for member/cipher.c, net/identity.c and member/join.c. */

#include <stdio.h>

#include "base/text.h"
#include "member/channel.h"
#include "member/cipher.h"
#include "member/join.h"
#include "world.h"

struct Cipher {
        Principal self, peer;
        bool is_server, has_greeted;
        Buffer in, out;
};

Key host_key(const Host *host) {
        return (Key) { { host->role, host->number } };
}

int identity_load(const char *path, Identity **ret, Error *error) {
        Identity *identity = *ret = new0(Identity, 1);
        const Host *host = world.current;

        identity->self = (Principal) { host_key(host), .role = host->role };
        identity->private_key = host_key(host);
        STRING_COPY(identity->self.name, host->name);
        STRING_COPY(identity->relay.host, "relay");
        hex_encode(KEY_BYTES(identity->private_key), stpcpy(identity->authorization, "Bearer "));
        trust__revocations__init(&identity->revocations);
        return 0;
}

Identity *identity_free(Identity *identity) {
        return mfree(identity);
}

bool identity_is_revoked(const Identity *identity, const Key *key) {
        return false;
}

size_t identity_add_revocations(Identity *identity, const Trust__Revocations *revocations) {
        return 0;
}

Join *join_free(Join *join) {
        return NULL;
}

Cipher *cipher_new(const Identity *identity, bool is_server) {
        Cipher *c = new0(Cipher, 1);

        *c = (Cipher) { identity->self, .is_server = is_server };
        return c;
}

Cipher *cipher_free(Cipher *c) {
        buffer_done(&c->in);
        buffer_done(&c->out);
        return mfree(c);
}

void cipher_feed(Cipher *c, Bytes ciphertext) {
        buffer_append(&c->in, ciphertext);
}

int cipher_handshake(Cipher *c) {
        bool has_heard = c->in.size >= sizeof(Principal);

        if ((has_heard || !c->is_server) && !EXCHANGE(c->has_greeted, true))
                buffer_append(&c->out, BYTES(&c->self, sizeof(Principal)));
        if (!has_heard)
                return 0;

        memcpy(&c->peer, buffer_bytes(&c->in).data, sizeof(Principal));
        buffer_consume(&c->in, sizeof(Principal));
        return 1;
}

int cipher_read(Cipher *c, Buffer *plaintext) {
        size_t n = c->in.size;

        buffer_append(plaintext, buffer_bytes(&c->in));
        buffer_done(&c->in);
        return (int) n;
}

static void trace_message(const Cipher *c, Bytes framed) {
        _cleanup_proto_ Message *m =
                proto_unpack(&channel__message__descriptor, bytes_skip(framed, FRAME_PREFIX_SIZE));
        const char *kind = protobuf_c_message_descriptor_get_field(m->base.descriptor, m->kind_case)->name;

        if (m->kind_case == CHANNEL__MESSAGE__KIND_DISPATCH)
                trace("to %s: %s %.6s of %s, attempt %u%s", c->peer.name, kind, m->dispatch->turn->turn_id,
                      m->dispatch->turn->agent_id, m->dispatch->attempt,
                      m->dispatch->task ? "" : ", no task");
        else if (m->kind_case == CHANNEL__MESSAGE__KIND_EVENTS)
                trace("to %s: %zu %s of %.6s", c->peer.name, m->events->n_events, kind, m->events->turn_id);
        else if (m->kind_case != CHANNEL__MESSAGE__KIND_REVOCATIONS)
                trace("to %s: %s", c->peer.name, kind);
}

int cipher_write(Cipher *c, Bytes plaintext) {
        if (world.is_tracing && host_is_live(world.current))
                trace_message(c, plaintext);
        buffer_append(&c->out, plaintext);
        return (int) plaintext.size;
}

Bytes cipher_output(Cipher *c) {
        return buffer_bytes(&c->out);
}

void cipher_clear_output(Cipher *c) {
        buffer_done(&c->out);
}

int cipher_identify_peer(Cipher *c, const Key *fleet_key, Principal *ret) {
        *ret = c->peer;
        return 0;
}
