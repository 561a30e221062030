#include <inttypes.h>

#include "member/channel.h"
#include "member/cipher.h"
#include "relay.pb-c.h"

#define HANDSHAKE_TIMEOUT (15 * USEC_PER_SEC)
#define FRAME_DATA_SIZE (256 * KIB)
#define FRAME_SIZE_MAX MIB
#define MESSAGE_SIZE_MAX (PROMPT_SIZE_MAX + 4 * MIB)
#define STRANGER_MESSAGE_SIZE_MAX (4 * KIB)
#define CONGESTION_SIZE (512 * KIB)
/* Only a peer that asks and never reads gets this far. */
#define BACKLOG_SIZE_MAX (64 * MIB)

struct Channel {
        ChannelGroup *group;
        TAILQ_ENTRY(Channel) link;
        const ChannelHandler *handler;
        void *userdata;

        Call *call;
        Cipher *cipher;
        Buffer plaintext;
        /* The deadline for the handshake, and after a failure the trigger for on_close. */
        sd_event_source *timer;

        Principal expected, peer;
        bool is_server, is_open;
        /* It lasts until on_drained. Otherwise a busy sender would take each bit of room, and those who
         * wait for that call would never get any. */
        bool is_congested;
        usec_t last_echo;
        Error *failure;
};

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Channel *c = userdata;

        if (!c->failure) {
                channel_fail(c,
                             &(Error) { ERROR_STREAM_ERROR, "The other machine did not answer in time." });
                return 0;
        }

        Error error = *c->failure;
        c->handler->on_close(c, &error, c->userdata);
        return 0;
}

void channel_fail(Channel *c, const Error *error) {
        if (c->failure)
                return;

        *(c->failure = new0(Error, 1)) = *error;
        c->is_open = false;
        c->call = call_release(c->call);
        timer_arm(c->group->event, &c->timer, 0, on_timer, c);
}

static void fail_tls(Channel *c) {
        Error error;

        (void) error_set(&error, ERROR_STREAM_ERROR, "The end-to-end encryption failed: %s.", tls_reason());
        channel_fail(c, &error);
}

static void flush_ciphertext(Channel *c) {
        Relay__Frame frame = RELAY__FRAME__INIT;

        frame.data = proto_field(cipher_output(c->cipher));
        if (frame.data.len > 0 && c->call) {
                call_send(c->call, &frame);
                c->is_congested |= call_backlog(c->call) >= CONGESTION_SIZE;
        }
        cipher_clear_output(c->cipher);
}

void channel_send_framed(Channel *c, Bytes framed) {
        if (c->is_open && call_backlog(c->call) > BACKLOG_SIZE_MAX)
                channel_fail(c, &(Error) { ERROR_STREAM_ERROR, "The other machine has stopped reading." });

        while (c->is_open && framed.size > 0) {
                int n = cipher_write(c->cipher, framed);
                if (n < 0)
                        return fail_tls(c);

                framed = bytes_skip(framed, n);
                if (framed.size == 0 || cipher_output(c->cipher).size >= FRAME_DATA_SIZE)
                        flush_ciphertext(c);
        }
}

void channel_send(Channel *c, const Message *message) {
        _cleanup_buffer_ Buffer framed = {};

        frame_pack(&framed, message);
        channel_send_framed(c, buffer_bytes(&framed));
}

void channel_refuse(Channel *c, const Error *error) {
        Channel__Failure failure = CHANNEL__FAILURE__INIT;

        failure.code = (char *) error_name(error->code);
        failure.message = (char *) error->message;
        channel_send(c, MESSAGE(FAILURE, failure, &failure));
        channel_fail(c, error);
}

static bool is_between_members(const Channel *c) {
        return c->is_open && c->peer.role != ROLE_NONE && c->group->identity->self.role != ROLE_NONE;
}

static void check_revocations(Channel *c) {
        Identity *identity = c->group->identity;

        if (identity_is_revoked(identity, &c->peer.key)) {
                Error error;

                (void) error_set(&error, ERROR_PEER_UNTRUSTED, "The key of %s has been revoked.",
                                 c->peer.name);
                channel_refuse(c, &error);
        } else if (is_between_members(c))
                channel_send(c, MESSAGE(REVOCATIONS, revocations, &identity->revocations));
}

void channel_group_spread_revocations(ChannelGroup *group) {
        Channel *c;

        TAILQ_FOREACH(c, &group->channels, link)
                if (c->is_open)
                        check_revocations(c);
}

void channel_group_note_revocations(ChannelGroup *group) {
        channel_group_spread_revocations(group);
        if (group->on_revocations)
                group->on_revocations(group->userdata);
}

void channel_group_send(ChannelGroup *group, const Message *message) {
        Channel *c;

        TAILQ_FOREACH(c, &group->channels, link)
                if (is_between_members(c))
                        channel_send(c, message);
}

static void on_handshake_done(Channel *c) {
        const Principal *expected = &c->expected;
        Error error;

        if (cipher_identify_peer(c->cipher, &c->group->identity->fleet_key, &c->peer) < 0 ||
            (expected->role != ROLE_NONE &&
             (c->peer.role != expected->role || !streq(c->peer.name, expected->name)))) {
                (void) error_set(
                        &error, ERROR_PEER_UNTRUSTED,
                        "The machine that answered is not certified as this fleet's %s %s. The relay "
                        "may be swapping keys.",
                        role_name(expected->role), expected->name);
                return channel_fail(c, &error);
        }

        c->is_open = true;
        c->last_echo = steady_now();
        if (is_between_members(c))
                timer_arm(c->group->event, &c->timer, USEC_INFINITY, NULL, NULL);

        check_revocations(c);
        if (c->is_open && c->handler->on_open)
                c->handler->on_open(c, c->userdata);
}

static void echo(Channel *c) {
        c->last_echo = steady_now();
        channel_send(c, EMPTY_MESSAGE(HEARTBEAT, heartbeat));
}

static void on_message(Channel *c, const Message *m) {
        ChannelGroup *group = c->group;
        Error error;

        switch (m->kind_case) {
        case CHANNEL__MESSAGE__KIND_REVOCATIONS:
                if (c->peer.role != ROLE_NONE &&
                    identity_add_revocations(group->identity, m->revocations) > 0)
                        channel_group_note_revocations(group);
                break;
        case CHANNEL__MESSAGE__KIND_MOVE:
                if (c->peer.role != ROLE_NONE && group->on_move)
                        group->on_move(m->move, group->userdata);
                break;
        case CHANNEL__MESSAGE__KIND_FAILURE:
                (void) error_set(&error, error_from_name(m->failure->code) ?: ERROR_INTERNAL, "%s",
                                 m->failure->message);
                channel_fail(c, &error);
                break;
        default:
                if (m->kind_case == CHANNEL__MESSAGE__KIND_HEARTBEAT && c->is_server)
                        echo(c);
                else
                        c->handler->on_message(c, m, c->userdata);
        }
}

static void take_messages(Channel *c) {
        size_t size_max = c->peer.role == ROLE_NONE ? STRANGER_MESSAGE_SIZE_MAX : MESSAGE_SIZE_MAX;

        while (c->is_open) {
                _cleanup_proto_ Message *message = NULL;

                int r = frame_take(&c->plaintext, size_max, &channel__message__descriptor, &message);
                if (r < 0)
                        channel_fail(c, &(Error) { ERROR_INVALID_ARGUMENT,
                                                   "The other machine sent a malformed message." });
                if (r <= 0)
                        return;
                on_message(c, message);
        }
}

static void advance(Channel *c) {
        while (!c->failure) {
                int r = c->is_open ? cipher_read(c->cipher, &c->plaintext) : cipher_handshake(c->cipher);

                if (r < 0)
                        fail_tls(c);
                if (r <= 0)
                        return flush_ciphertext(c);

                if (c->is_open)
                        take_messages(c);
                else
                        on_handshake_done(c);
        }
}

static void on_input(Call *call, void *userdata) {
        Channel *c = userdata;

        /* On a slow link a heartbeat waits behind a large prompt, and the node would count as lost. */
        if (c->is_server && is_between_members(c) &&
            steady_now() > c->last_echo + HEARTBEAT_INTERVAL + USEC_PER_SEC)
                echo(c);

        while (!c->failure) {
                _cleanup_proto_ Relay__Frame *frame = NULL;

                int r = frame_take(call_input(call), FRAME_SIZE_MAX, &relay__frame__descriptor, &frame);
                if (r < 0)
                        channel_fail(c,
                                     &(Error) { ERROR_STREAM_ERROR, "The relay sent a malformed frame." });
                if (r <= 0)
                        return;

                cipher_feed(c->cipher, proto_bytes(frame->data));
                advance(c);
        }
}

static void on_sent(Call *call, size_t n, void *userdata) {
        Channel *c = userdata;

        if (call_backlog(call) <= CONGESTION_SIZE / 2 && EXCHANGE(c->is_congested, false) &&
            c->handler->on_drained)
                c->handler->on_drained(c, c->userdata);
}

static void on_call_close(const Error *error, void *userdata) {
        Channel *c = userdata;

        c->call = NULL;
        channel_fail(c, error ?: &(Error) { ERROR_STREAM_ERROR, "The other machine hung up." });
}

static Channel *channel_new(ChannelGroup *group, Connection *relay, CallHeaders *headers,
                            const ChannelHandler *handler, void *userdata) {
        static const CallHandler call_handler = { on_input, on_sent, on_call_close };
        Channel *c = new0(Channel, 1);

        *c = (Channel) {
                .group = group, .handler = handler, .userdata = userdata, .is_server = headers->call
        };
        TAILQ_INSERT_TAIL(&group->channels, c, link);

        headers->authorization = group->identity->authorization;
        c->call = call_start(relay, headers, &call_handler, c);
        c->cipher = cipher_new(group->identity, c->is_server);
        timer_arm(group->event, &c->timer, HANDSHAKE_TIMEOUT, on_timer, c);
        return c;
}

Channel *channel_dial(ChannelGroup *group, Connection *relay, const char *name, Role role,
                      const ChannelHandler *handler, void *userdata) {
        Channel *c =
                channel_new(group, relay, &(CallHeaders) { .path = RELAY_METHOD("Dial"), .target = name },
                            handler, userdata);

        c->expected.role = role;
        STRING_COPY(c->expected.name, name);
        advance(c);
        return c;
}

Channel *channel_accept(ChannelGroup *group, Connection *relay, uint64_t call, const ChannelHandler *handler,
                        void *userdata) {
        _cleanup_free_ char *number = xasprintf("%" PRIu64, call);

        return channel_new(group, relay, &(CallHeaders) { .path = RELAY_METHOD("Accept"), .call = number },
                           handler, userdata);
}

Channel *channel_free(Channel *c) {
        if (!c)
                return NULL;

        TAILQ_REMOVE(&c->group->channels, c, link);
        call_release(c->call);
        sd_event_source_disable_unref(c->timer);
        cipher_free(c->cipher);
        buffer_done(&c->plaintext);
        free(c->failure);
        return mfree(c);
}

bool channel_is_open(const Channel *c) {
        return c && c->is_open;
}

const Principal *channel_peer(const Channel *c) {
        return &c->peer;
}

Key channel_binding(Channel *c) {
        return cipher_binding(c->cipher);
}

bool channel_is_congested(const Channel *c) {
        return !c->call || c->is_congested;
}
