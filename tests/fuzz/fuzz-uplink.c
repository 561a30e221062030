/* What a relay says to a machine: on its session, and on a stream that should carry a channel. */

#include "fuzz.h"
#include "member/channel.h"
#include "member/uplink.h"
#include "relay.pb-c.h"
#include "unplugged.h"

static Uplink *uplink;

static void on_change(bool is_up, void *userdata) {
        assert(is_up == !!uplink_connection(uplink) && is_up == isempty(uplink_problem(uplink)));
        assert(isempty(uplink_stamp(uplink)) || random_id_is_valid(uplink_stamp(uplink)));
}

static void on_incoming(uint64_t call, void *userdata) {
        assert(uplink_connection(uplink));
}

static void on_presence(const char *name, bool is_present, void *userdata) {
        assert(uplink_connection(uplink) && name_is_valid(name));
}

static void on_stamped(const char *stamp, void *userdata) {
        assert(uplink_connection(uplink) && random_id_is_valid(stamp));
}

static void on_channel_close(Channel *channel, const Error *error, void *userdata) {
        abort();
}

static void try_channel(Connection *c, Identity *identity, Bytes input) {
        static const ChannelHandler handler = { .on_close = on_channel_close };
        ChannelGroup group = { unplugged_event(), identity, TAILQ_HEAD_INITIALIZER(group.channels) };
        Channel *channel = channel_accept(&group, c, 1, &handler, NULL);
        Call *call = TAILQ_FIRST(&c->calls);

        while (TAILQ_NEXT(call, link))
                call = TAILQ_NEXT(call, link);
        unplugged_feed_call(call, input);
        assert(!channel_is_open(channel));
        channel_free(channel);
}

void fuzz(Bytes input) {
        static const UplinkHandler handler = { on_change, on_incoming, .on_presence = on_presence,
                                               .on_stamped = on_stamped };
        static Identity *identity;

        if (!identity) {
                identity = identity_new();
                identity->relay = (RelayAddress) { "relay", 1, true };
        }

        uplink = uplink_new(unplugged_event(), identity, &handler, NULL);
        uplink_take_links(uplink, on_incoming, NULL);
        Connection *c = unplugged_await_dial();

        try_channel(c, identity, input);

        /* As in the loop, a handler that closes the connection does not free it under the call. */
        c->is_dispatching = true;
        unplugged_feed_call(TAILQ_FIRST(&c->calls), input);
        c->is_dispatching = false;
        if (c->failure)
                connection_close(c, NULL);
        uplink = uplink_free(uplink);
}

#define ADD_EVENT(out, KIND, member, value)                                                             \
        frame_pack(out,                                                                                 \
                   &(Relay__SessionEvent) { PROTOBUF_C_MESSAGE_INIT(&relay__session_event__descriptor), \
                                            RELAY__SESSION_EVENT__KIND_##KIND, .member = (value) })

void fuzz_make_seeds(void) {
        Relay__Machine machine = RELAY__MACHINE__INIT;
        Presence__Peer peer = PRESENCE__PEER__INIT;
        _cleanup_buffer_ Buffer session = {};

        machine.stamp = peer.name = (char *) "0123456789abcdef0123456789abcdef";
        ADD_EVENT(&session, WELCOME, welcome, &machine);
        ADD_EVENT(&session, ARRIVED, arrived, &peer);
        ADD_EVENT(&session, INCOMING, incoming, &(Relay__Incoming) RELAY__INCOMING__INIT);
        ADD_EVENT(&session, INCOMING_LINK, incoming_link, &(Relay__Incoming) RELAY__INCOMING__INIT);
        ADD_EVENT(&session, STAMPED, stamped, machine.stamp);
        ADD_EVENT(&session, DEPARTED, departed, &peer);
        fuzz_add_seed(buffer_bytes(&session));
        fuzz_add_seed(BYTES("\0\0\0\0\x0b\x0a\x09\x16\3\1\0\4\1\0\0\0", 16));
}
