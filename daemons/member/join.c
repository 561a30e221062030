#include "member/join.h"
#include "member/move.h"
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
        Request *request;
        ChannelGroup group;
        Channel *channel;
        sd_event_source *timeout, *pause;
        unsigned n_attempts;

        char name[NAME_SIZE], *pending_path;
        bool is_repeated, has_met_owner, is_enrolled;
};

static void fail(Join *j, const Error *error) {
        j->handler(NULL, error, j->userdata);
}

static void succeed(Join *j) {
        identity_authorize_with(j->identity, &j->identity->relay_key);
        j->handler(TAKE_PTR(j->identity), NULL, j->userdata);
}

static void aim(Identity *identity, const Token *token) {
        identity->ticket_hash = token_ticket_hash(token);
        identity->relay = token->relay;
        identity->relay_serial = token->relay_serial;
}

static int take_pending_keys(Join *j, Error *error) {
        Key ticket_hash = token_ticket_hash(&j->token);
        Identity *identity;

        if (identity_load(j->pending_path, &identity, error) < 0 || !identity ||
            !key_equal(&identity->ticket_hash, &ticket_hash))
                identity_free(EXCHANGE(identity, identity_new()));

        /* An earlier attempt leaves only its keys. What to trust comes from this token. */
        aim(identity, &j->token);
        identity->fleet_key = j->token.fleet_key;
        identity_free(EXCHANGE(j->identity, identity));
        return identity_save(identity, j->pending_path, error);
}

/* The old relay has seen the old relay key, and must not be able to use it at the new one. */
static void take_member_keys(Join *j, const Identity *member) {
        Key seed = hkdf_sha256(&member->private_key, "nfltr relay key v1"), ticket = token_ticket(&j->token);
        Key relay_key = hmac_sha256(&seed, KEY_BYTES(ticket));

        j->identity = identity_with_relay_key(member, &relay_key);
        aim(j->identity, &j->token);
        /* The clock outdoes a move that a restored owner has forgotten. */
        if (member->self.role == ROLE_OWNER)
                j->identity->relay_serial = MAX(member->relay_serial + 1, clock_now(CLOCK_REALTIME));
}

static void redeem(Join *j);

static void on_owner_open(Channel *channel, void *userdata) {
        Join *j = userdata;
        Key secret = token_enrolment_secret(&j->token), binding = channel_binding(channel);
        Key proof = hmac_sha256(&secret, KEY_BYTES(binding));
        Channel__Enrol enrol = CHANNEL__ENROL__INIT;

        enrol.ticket_hash = proto_field(KEY_BYTES(j->identity->ticket_hash));
        enrol.proof = proto_field(KEY_BYTES(proof));

        Key relay_key_hash = sha256(KEY_BYTES(j->identity->relay_key));
        if (j->token.kind != TOKEN_SINGLE) {
                enrol.name = j->name;
                enrol.relay_key_hash = proto_field(KEY_BYTES(relay_key_hash));
        }

        j->has_met_owner = true;
        channel_send(channel, MESSAGE(ENROL, enrol, &enrol));
}

static void on_owner_message(Channel *channel, const Message *message, void *userdata) {
        Join *j = userdata;

        if (message->kind_case != CHANNEL__MESSAGE__KIND_CERTIFICATE)
                return;

        /* Either way the channel has done its job, and on_owner_close() goes on. */
        _cleanup_(X509_freep) X509 *certificate = certificate_decode(proto_bytes(message->certificate));
        Role role = j->identity->self.role ?: j->token.role;

        j->is_enrolled =
                identity_set_certificate(j->identity, certificate) >= 0 && j->identity->self.role == role;
        channel_fail(channel,
                     &(Error) { ERROR_PEER_UNTRUSTED, "The owner sent a certificate that does not fit." });
}

static int dial_owner(sd_event_source *source, usec_t now, void *userdata);

static void start_afresh(Join *j) {
        Error error;

        if (j->token.kind == TOKEN_MOVE)
                fail(j,
                     &(Error) { ERROR_TOKEN_REFUSED,
                                "This machine has been revoked or forgotten. Join with a new invitation." });
        else if (take_pending_keys(j, &error) < 0)
                fail(j, &error);
        else
                redeem(j);
}

static void on_owner_close(Channel *channel, const Error *error, void *userdata) {
        Join *j = userdata;
        Error offline;

        j->channel = channel_free(channel);
        if (j->is_enrolled)
                return succeed(j);
        if (error->code == ERROR_PEER_UNTRUSTED && j->has_met_owner && j->identity->self.role != ROLE_NONE &&
            j->connection)
                return start_afresh(j);
        if (error->code != ERROR_AGENT_OFFLINE || !j->connection)
                return fail(j, error);
        if (!j->is_repeated && ++j->n_attempts < OWNER_ATTEMPTS)
                return timer_arm(j->group.event, &j->pause, OWNER_PAUSE, dial_owner, j);

        (void) error_set(&offline, error->code, "The owner's hub, %s, is not connected to the relay.%s",
                         j->token.owner, j->is_repeated ? "" : " Start it, then repeat this command.");
        fail(j, &offline);
}

static int dial_owner(sd_event_source *source, usec_t now, void *userdata) {
        static const ChannelHandler handler = { on_owner_open, on_owner_message,
                                                .on_close = on_owner_close };
        Join *j = userdata;

        j->group.identity = j->identity;
        j->channel = channel_dial(&j->group, j->connection, j->token.owner, ROLE_OWNER, &handler, j);
        return 0;
}

static void found_fleet(Join *j, const char *name) {
        Identity *identity = j->identity;
        Principal owner = { .key = identity->self.key, .role = ROLE_OWNER };

        if (name_normalize(name, owner.name) < 0)
                return fail(j, &(Error) { ERROR_STREAM_ERROR, "The relay's answer is malformed." });

        identity->fleet_private_key = key_random();
        identity->fleet_key = ed25519_public_of(&identity->fleet_private_key);

        _cleanup_(X509_freep) X509 *certificate = certificate_issue(&identity->fleet_private_key, &owner);
        must_succeed(identity_set_certificate(identity, certificate) >= 0);
        succeed(j);
}

static void on_move_shared(const void *response, const Error *error, void *userdata) {
        Join *j = userdata;

        j->request = NULL;
        if (error)
                fail(j, error);
        else
                succeed(j);
}

/* The new relay must know the ticket before any member hears of it. */
static void share_move(Join *j) {
        Relay__ShareRequest request = RELAY__SHARE_REQUEST__INIT;
        Token token = move_token(j->identity);
        Key ticket_hash = token_ticket_hash(&token);

        request.ticket_hash = proto_field(KEY_BYTES(ticket_hash));
        request.ttl_seconds = INVITATION_TTL_MAX / USEC_PER_SEC;
        j->request = request_start(j->connection,
                                   &(CallHeaders) { RELAY_METHOD("Share"), j->identity->authorization },
                                   &request, &relay__empty__descriptor, on_move_shared, j);
}

static void on_redeemed(const void *response, const Error *error, void *userdata) {
        Join *j = userdata;

        j->request = NULL;
        if (error)
                fail(j, error);
        else if (j->identity->self.role == ROLE_OWNER)
                share_move(j);
        else if (j->token.role == ROLE_OWNER)
                found_fleet(j, ((const Relay__Machine *) response)->name);
        else
                (void) dial_owner(NULL, 0, j);
}

static void redeem(Join *j) {
        Relay__RedeemRequest request = RELAY__REDEEM_REQUEST__INIT;
        Key key = j->identity->relay_key;

        /* Until the owner has it admitted, the machine is a guest, with a key for that alone. */
        if (j->token.kind != TOKEN_SINGLE)
                key = hkdf_sha256(&key, "nfltr guest key v1");
        identity_authorize_with(j->identity, &key);

        Key ticket = token_ticket(&j->token), key_hash = sha256(KEY_BYTES(key));
        request.ticket = proto_field(KEY_BYTES(ticket));
        request.key_hash = proto_field(KEY_BYTES(key_hash));
        request.name = j->name;
        j->request = request_start(j->connection, &(CallHeaders) { RELAY_METHOD("Redeem") }, &request,
                                   &relay__machine__descriptor, on_redeemed, j);
}

static void on_probed(const void *response, const Error *error, void *userdata) {
        Join *j = userdata;

        j->request = NULL;
        if (!error || error->code != ERROR_UNAUTHENTICATED)
                j->handler(NULL, error, j->userdata);
        else if (j->token.kind == TOKEN_SINGLE)
                start_afresh(j);
        else
                redeem(j);
}

/* Asks whether the relay still knows @member. */
static void probe(Join *j, const Identity *member) {
        j->request = request_start(
                j->connection, &(CallHeaders) { RELAY_METHOD("Identify"), member->authorization },
                &(Relay__Empty) RELAY__EMPTY__INIT, &relay__machine__descriptor, on_probed, j);
}

static void on_connection_close(const Error *error, void *userdata) {
        Join *j = userdata;

        j->connection = NULL;
        if (!j->channel)
                fail(j, error);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        fail(userdata,
             &(Error) { ERROR_STREAM_ERROR, "The relay did not answer in time. Check that its address "
                                            "and port can be reached." });
        return 0;
}

int join_start(sd_event *event, const JoinPlan *plan, JoinHandler handler, void *userdata, Join **ret,
               Error *error) {
        static const ConnectionHandler connection_handler = { .on_close = on_connection_close };
        const Identity *member = plan->member;
        Join *j = new0(Join, 1);

        *j = (Join) { plan->token,
                      .handler = handler,
                      .userdata = userdata,
                      .group = { event },
                      .pending_path = xstrdup(plan->pending_path),
                      .is_repeated = plan->is_repeated };
        TAILQ_INIT(&j->group.channels);
        STRING_COPY(j->name, plan->name);

        if (member)
                take_member_keys(j, member);
        else if (take_pending_keys(j, error) < 0) {
                join_free(j);
                return -EIO;
        }

        /* A member's key is shown only to the relay that it has, whatever a token says. */
        bool stays =
                member && member->self.role != ROLE_OWNER && member->relay_serial == j->token.relay_serial;
        if (stays)
                j->token.relay = j->identity->relay = member->relay;

        j->connection = connection_dial(event, &j->token.relay, &connection_handler, j);
        if (stays)
                probe(j, member);
        else
                redeem(j);
        timer_arm(event, &j->timeout, JOIN_TIMEOUT, on_timeout, j);

        *ret = j;
        return 0;
}

Join *join_free(Join *j) {
        if (!j)
                return NULL;

        sd_event_source_disable_unref(j->timeout);
        sd_event_source_disable_unref(j->pause);
        request_cancel(j->request);
        channel_free(j->channel);
        connection_close(j->connection, NULL);
        identity_free(j->identity);
        free(j->pending_path);
        explicit_bzero(j, sizeof(*j));
        return mfree(j);
}
