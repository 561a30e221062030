#include "net/join.h"
#include "net/channel.h"
#include "net/request.h"
#include "relay.pb-c.h"

#define JOIN_TIMEOUT (30 * USEC_PER_SEC)
/* The owner may be just reconnecting. */
#define OWNER_ATTEMPTS 12
#define OWNER_PAUSE (250 * USEC_PER_MSEC)

struct Join {
        Token token;
        Identity *identity;
        JoinHandler handler;
        void *userdata;

        Connection *connection;
        Request *redeem;
        ChannelGroup group;
        Channel *channel;
        sd_event_source *timeout, *pause;
        unsigned n_attempts;
};

static void fail(Join *j, const Error *error) {
        j->handler(NULL, error, j->userdata);
}

static void succeed(Join *j) {
        j->handler(TAKE_PTR(j->identity), NULL, j->userdata);
}

static void on_owner_open(Channel *channel, void *userdata) {
        Join *j = userdata;
        Key secret = token_enrolment_secret(&j->token), binding = channel_binding(channel);
        Key proof = hmac_sha256(&secret, KEY_BYTES(binding));
        Channel__Enrol enrol = CHANNEL__ENROL__INIT;

        enrol.ticket_hash = proto_field(KEY_BYTES(j->identity->ticket_hash));
        enrol.proof = proto_field(KEY_BYTES(proof));
        channel_send(channel, MESSAGE(ENROL, enrol, &enrol));
}

static void on_owner_message(Channel *channel, const Message *message, void *userdata) {
        Join *j = userdata;

        if (message->kind_case != CHANNEL__MESSAGE__KIND_CERTIFICATE)
                return;

        /* Either way the channel has done its job, and on_owner_close() looks at the role. */
        _cleanup_(X509_freep) X509 *certificate = certificate_decode(proto_bytes(message->certificate));
        (void) identity_set_certificate(j->identity, certificate);
        channel_fail(channel,
                     &(Error){ ERROR_PEER_UNTRUSTED, "The owner sent a certificate that does not fit." });
}

static int dial_owner(sd_event_source *source, usec_t now, void *userdata);

static void on_owner_close(Channel *channel, const Error *error, void *userdata) {
        Join *j = userdata;
        Error offline;

        j->channel = channel_free(channel);
        if (j->identity->self.role == j->token.role)
                return succeed(j);
        if (error->code != ERROR_AGENT_OFFLINE || !j->connection)
                return fail(j, error);
        if (++j->n_attempts < OWNER_ATTEMPTS)
                return timer_arm(j->group.event, &j->pause, OWNER_PAUSE, dial_owner, j);

        (void) error_set(
                &offline, error->code,
                "The owner's hub, %s, is not connected to the relay. Start it, then repeat this command.",
                j->token.owner);
        fail(j, &offline);
}

static int dial_owner(sd_event_source *source, usec_t now, void *userdata) {
        static const ChannelHandler handler = { on_owner_open, on_owner_message,
                                                .on_close = on_owner_close };
        Join *j = userdata;

        j->channel = channel_dial(&j->group, j->connection, j->token.owner, ROLE_OWNER, &handler, j);
        return 0;
}

static void found_fleet(Join *j, const char *name) {
        Identity *identity = j->identity;
        Principal owner = { .key = identity->self.key, .role = ROLE_OWNER };

        if (name_normalize(name, owner.name) < 0)
                return fail(j, &(Error){ ERROR_STREAM_ERROR, "The relay's answer is malformed." });

        identity->fleet_private_key = key_random();
        identity->fleet_key = ed25519_public_of(&identity->fleet_private_key);

        _cleanup_(X509_freep) X509 *certificate = certificate_issue(&identity->fleet_private_key, &owner);
        must_succeed(identity_set_certificate(identity, certificate) >= 0);
        succeed(j);
}

static void on_redeemed(const void *response, const Error *error, void *userdata) {
        Join *j = userdata;

        j->redeem = NULL;
        if (error)
                fail(j, error);
        else if (j->token.role == ROLE_OWNER)
                found_fleet(j, ((const Relay__Machine *) response)->name);
        else
                (void) dial_owner(NULL, 0, j);
}

static void on_connection_close(const Error *error, void *userdata) {
        Join *j = userdata;

        j->connection = NULL;
        if (!j->channel)
                fail(j, error);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        fail(userdata,
             &(Error){ ERROR_STREAM_ERROR, "The relay did not answer in time. Check that its address "
                                           "and port can be reached, then repeat this command." });
        return 0;
}

static int pending_identity(const Token *token, const char *path, Identity **ret, Error *error) {
        _cleanup_(identity_freep) Identity *identity = NULL;
        Key ticket_hash = token_ticket_hash(token);

        if (identity_load(path, &identity, error) < 0 || !identity ||
            !key_equal(&identity->ticket_hash, &ticket_hash))
                identity_free(EXCHANGE(identity, identity_new()));

        /* An earlier attempt leaves only its keys. What to trust comes from this token. */
        identity->ticket_hash = ticket_hash;
        identity->relay = token->relay;
        identity->fleet_key = token->fleet_key;

        int r = identity_save(identity, path, error);
        if (r < 0)
                return r;

        *ret = TAKE_PTR(identity);
        return 0;
}

int join_start(sd_event *event, const Token *token, const char *name, const char *pending_path,
               JoinHandler handler, void *userdata, Join **ret, Error *error) {
        static const ConnectionHandler connection_handler = { .on_close = on_connection_close };
        Relay__RedeemRequest request = RELAY__REDEEM_REQUEST__INIT;
        Identity *identity;

        int r = pending_identity(token, pending_path, &identity, error);
        if (r < 0)
                return r;

        Key ticket = token_ticket(token), key_hash = sha256(KEY_BYTES(identity->relay_key));
        request.ticket = proto_field(KEY_BYTES(ticket));
        request.key_hash = proto_field(KEY_BYTES(key_hash));
        request.name = (char *) name;

        Join *j = new0(Join, 1);
        *j = (Join){ *token, identity, handler, userdata, .group = { event, identity } };
        TAILQ_INIT(&j->group.channels);
        j->connection = connection_dial(event, &token->relay, &connection_handler, j);
        j->redeem = request_start(j->connection, &(CallHeaders){ RELAY_METHOD("Redeem") }, &request,
                                  &relay__machine__descriptor, on_redeemed, j);
        timer_arm(event, &j->timeout, JOIN_TIMEOUT, on_timeout, j);

        *ret = j;
        return 0;
}

Join *join_free(Join *j) {
        if (!j)
                return NULL;

        sd_event_source_disable_unref(j->timeout);
        sd_event_source_disable_unref(j->pause);
        request_cancel(j->redeem);
        channel_free(j->channel);
        connection_close(j->connection, NULL);
        identity_free(j->identity);
        explicit_bzero(j, sizeof(*j));
        return mfree(j);
}
