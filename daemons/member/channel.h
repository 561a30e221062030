#pragma once

#include "channel.pb-c.h"
#include "net/grpc.h"
#include "net/identity.h"

/* The end-to-end channel: mutual TLS inside a relayed stream, carrying channel.proto's messages. */
typedef struct Channel Channel;
typedef Channel__Message Message;

/* MESSAGE(STOP, stop, &stop) is a pointer to a Message that lives as long as the enclosing block. */
#define MESSAGE(KIND, member, value)                                          \
        (&(Message) { PROTOBUF_C_MESSAGE_INIT(&channel__message__descriptor), \
                      CHANNEL__MESSAGE__KIND_##KIND, .member = (value) })
#define EMPTY_MESSAGE(KIND, member) MESSAGE(KIND, member, &(Channel__Empty) CHANNEL__EMPTY__INIT)

typedef struct ChannelHandler {
        /* Optional. The peer has proved its key. */
        void (*on_open)(Channel *channel, void *userdata);
        void (*on_message)(Channel *channel, const Message *message, void *userdata);
        /* Optional. The channel is no longer congested. */
        void (*on_drained)(Channel *channel, void *userdata);
        /* Comes from the event loop, never from within a call here. The handler must free the channel. */
        void (*on_close)(Channel *channel, const Error *error, void *userdata);
} ChannelHandler;

/* What the channels of one machine share. */
typedef struct ChannelGroup {
        sd_event *event;
        Identity *identity;
        TAILQ_HEAD(, Channel) channels;

        /* Optional. A peer has brought revocations that were new. */
        void (*on_revocations)(void *userdata);
        /* Optional. Nothing has checked @move yet. */
        void (*on_move)(const Trust__Move *move, void *userdata);
        void *userdata;
} ChannelGroup;

/* Closes the channels to revoked keys, and tells the other peers. */
void channel_group_spread_revocations(ChannelGroup *group);
/* The same for those that a peer has brought, of which on_revocations hears too. */
void channel_group_note_revocations(ChannelGroup *group);

/* To every certified peer. */
void channel_group_send(ChannelGroup *group, const Message *message);

/* Opens only if the fleet key certifies the peer as @name, with @role. */
Channel *channel_dial(ChannelGroup *group, Connection *relay, const char *name, Role role,
                      const ChannelHandler *handler, void *userdata);
/* Opens for any key that is not revoked, so the handler checks channel_peer()->role. A peer without one gets
 * a few seconds and a few small messages. */
Channel *channel_accept(ChannelGroup *group, Connection *relay, uint64_t call, const ChannelHandler *handler,
                        void *userdata);
/* Not from within one of the channel's own handlers, other than on_close; there, use channel_fail(). */
Channel *channel_free(Channel *channel);
/* Delivers what was sent, and nothing more is sent or received. on_close follows. */
void channel_fail(Channel *channel, const Error *error);

bool channel_is_open(const Channel *channel);
const Principal *channel_peer(const Channel *channel);
/* A secret that only the two ends of this handshake know. */
Key channel_binding(Channel *channel);

void channel_send(Channel *channel, const Message *message);
void channel_send_framed(Channel *channel, Bytes framed);
/* Tells the peer why, then fails the channel. */
void channel_refuse(Channel *channel, const Error *error);
/* Whoever has much to send waits for on_drained. */
bool channel_is_congested(const Channel *channel);
