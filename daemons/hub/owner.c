#include "hub/owner.h"
#include "base/audit.h"
#include "net/request.h"
#include "relay.pb-c.h"

#define INVITATION_TTL USEC_PER_HOUR
#define VISITORS_MAX 1024

/* A machine that has dialled the owner. It can ask for its certificate, and for nothing else. */
typedef struct Visitor {
        Manager *manager;
        TAILQ_ENTRY(Visitor) link;
        Channel *channel;
        bool has_asked;
} Visitor;

/* A request to the relay. @call is NULL if nobody waits for it. */
typedef struct Errand {
        Manager *manager;
        sd_bus_message *call;
        /* An invitation's token. A revocation uses only its name. */
        Token token;
        bool was_known;
} Errand;

static void errand_free(Errand *errand) {
        sd_bus_message_unref(errand->call);
        free(errand);
}
DEFINE_CLEANUP(Errand *, errand_free)

static void errand_start(const Errand *template, const char *path, const void *request,
                         ResponseHandler handler) {
        Errand *errand = new0(Errand, 1);
        Manager *m = template->manager;

        *errand = *template;
        sd_bus_message_ref(errand->call);
        (void) request_start(uplink_connection(m->member.uplink),
                             &(CallHeaders){ path, member_identity(&m->member)->authorization }, request,
                             &relay__empty__descriptor, handler, errand);
}

static int check_request(const Manager *m, const char *typed, char name[static NAME_SIZE], Error *error) {
        if (member_require_joined(&m->member, error) < 0)
                return -EINVAL;

        const Principal *self = &member_identity(&m->member)->self;
        if (self->role != ROLE_OWNER)
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "Only the fleet's owner, its first hub, may do this.");
        if (name_normalize(typed, name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A machine's name is " NAME_RULE ".");
        if (streq(name, self->name))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is this hub itself. Name another machine.", name);
        return 0;
}

static bool find_enrolled_key(Manager *m, const char *name, Key *ret) {
        DB_FOREACH(row, m->db, "SELECT key FROM invitations WHERE name = ? AND key NOT NULL",
                   DB_TEXT(name)) {
                *ret = row_key(&row, 0);
                return true;
        }

        /* A store from a backup may lack the invitation. */
        const Node *node = model_node(&m->engine.model, name);
        if (node && node->offer)
                *ret = node->key;
        return node && node->offer;
}

static int check_name_is_free(Manager *m, const char *name, Error *error) {
        if (!find_enrolled_key(m, name, &(Key){}))
                return 0;
        return error_set(error, ERROR_ALREADY_EXISTS,
                         "%s has joined already. Choose another name, or run `nfltrctl revoke %s` first.",
                         name, name);
}

static void on_invited(const void *response, const Error *error, void *userdata) {
        _cleanup_(errand_freep) Errand *errand = userdata;
        const Token *token = &errand->token;
        Manager *m = errand->manager;
        Error taken;

        /* An older invitation may have been used meanwhile, and its row holds the key to revoke. */
        if (error || check_name_is_free(m, token->name, &taken) < 0) {
                (void) bus_reply_error(errand->call, error ?: &taken);
                return;
        }

        Key ticket_hash = token_ticket_hash(token), secret = token_enrolment_secret(token);
        _cleanup_free_ char *text = token_format(token);

        DB_WRITE(m->db, "REPLACE INTO invitations VALUES (?, ?, ?, ?, ?, NULL)", DB_TEXT(token->name),
                 DB_TEXT(role_name(token->role)), DB_BLOB(KEY_BYTES(ticket_hash)),
                 DB_BLOB(KEY_BYTES(secret)), DB_INT(clock_now(CLOCK_REALTIME) + INVITATION_TTL));
        /* The name is free at the relay, so a revocation still owed to it would hit the new machine. */
        DB_WRITE(m->db, "DELETE FROM relay_revocations WHERE name = ?", DB_TEXT(token->name));
        const char *uid = bus_caller_uid(errand->call);
        audit(m->gate, RECORD(INVITED, .machine = token->name, .uid = uid), "Uid %s invited the %s %s.", uid,
              role_name(token->role), token->name);
        (void) manager_reply_values(m, errand->call, "s", text);
}

int owner_method_invite(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Relay__InviteRequest request = RELAY__INVITE_REQUEST__INIT;
        Token token = { .secret = key_random() };
        const char *name, *role;
        Manager *m = userdata;
        Error error;

        int r = sd_bus_message_read(call, "ss", &name, &role);
        if (r < 0)
                return r;
        if (check_request(m, name, token.name, &error) < 0)
                return bus_reply_error(call, &error);

        token.role = role_from_name(role);
        if (token.role != ROLE_NODE && token.role != ROLE_HUB)
                return bus_refuse(call, ERROR_INVALID_ARGUMENT, "The role is node or hub.");
        if (check_name_is_free(m, token.name, &error) < 0)
                return bus_reply_error(call, &error);
        if (!uplink_connection(m->member.uplink))
                return bus_refuse(call, ERROR_TRANSPORT_UNAVAILABLE,
                                  "The hub is not connected to its relay. %s",
                                  uplink_problem(m->member.uplink));

        const Identity *identity = member_identity(&m->member);
        Key ticket_hash = token_ticket_hash(&token);

        token.relay = identity->relay;
        token.fleet_key = identity->fleet_key;
        STRING_COPY(token.owner, identity->self.name);
        request.ticket_hash = proto_field(KEY_BYTES(ticket_hash));
        request.name = token.name;
        request.role = (Trust__Role) token.role;
        request.ttl_seconds = INVITATION_TTL / USEC_PER_SEC;
        errand_start(&(Errand){ m, call, token }, RELAY_METHOD("Invite"), &request, on_invited);
        return 1;
}

static int reply_revoked(Manager *m, sd_bus_message *call, bool has_relay_confirmed) {
        return call ? manager_reply_values(m, call, "b", has_relay_confirmed) : 0;
}

static void on_revoked_at_relay(const void *response, const Error *error, void *userdata) {
        _cleanup_(errand_freep) Errand *errand = userdata;
        bool is_done = !error || error->code == ERROR_NOT_FOUND;
        Manager *m = errand->manager;

        if (is_done)
                DB_WRITE(m->db, "DELETE FROM relay_revocations WHERE name = ?", DB_TEXT(errand->token.name));

        if (error && is_done && errand->call && !errand->was_known)
                (void) bus_reply_error(errand->call, error);
        else
                (void) reply_revoked(m, errand->call, is_done);
}

static void revoke_at_relay(Manager *m, sd_bus_message *call, const char *name, bool was_known) {
        Relay__RevokeRequest request = RELAY__REVOKE_REQUEST__INIT;
        Errand errand = { m, call, .was_known = was_known };

        STRING_COPY(errand.token.name, name);
        request.name = errand.token.name;
        errand_start(&errand, RELAY_METHOD("Revoke"), &request, on_revoked_at_relay);
}

void owner_retry_revocations(Manager *m) {
        DB_FOREACH(row, m->db, "SELECT name FROM relay_revocations")
                revoke_at_relay(m, NULL, row_text(&row, 0), true);
}

int owner_method_revoke(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        char name[NAME_SIZE];
        const char *typed;
        Error error;
        Key key;

        int r = sd_bus_message_read(call, "s", &typed);
        if (r < 0)
                return r;
        if (check_request(m, typed, name, &error) < 0)
                return bus_reply_error(call, &error);

        /* The signed revocation comes first: it holds whatever the relay does. */
        bool was_known = find_enrolled_key(m, name, &key);
        if (was_known && member_revoke(&m->member, &key, &error) < 0)
                return bus_reply_error(call, &error);

        was_known |= DB_WRITE(m->db, "DELETE FROM invitations WHERE name = ?", DB_TEXT(name)) > 0;
        if (was_known) {
                DB_WRITE(m->db, "REPLACE INTO relay_revocations VALUES (?)", DB_TEXT(name));
                const char *uid = bus_caller_uid(call);
                audit(m->gate, RECORD(REVOKED, .machine = name, .uid = uid), "Uid %s revoked %s.", uid,
                      name);
        }

        if (uplink_connection(m->member.uplink))
                revoke_at_relay(m, call, name, was_known);
        else if (was_known)
                return reply_revoked(m, call, false);
        else
                return bus_refuse(call, ERROR_NOT_FOUND, "No machine or invitation is named %s.", name);
        return 1;
}

/* The proof is bound to this handshake, so a relay can neither make one nor pass one on. */
static bool check_enrolment(Manager *m, Channel *channel, const Channel__Enrol *enrol, Principal *ret) {
        Key binding = channel_binding(channel), proof;

        *ret = (Principal){ channel_peer(channel)->key };
        DB_FOREACH(row, m->db,
                   "SELECT name, role, secret FROM invitations WHERE ticket_hash = ? AND (key = ? OR (key "
                   "IS NULL AND expires >= ?))",
                   DB_BLOB(proto_bytes(enrol->ticket_hash)), DB_BLOB(KEY_BYTES(ret->key)),
                   DB_INT(clock_now(CLOCK_REALTIME))) {
                Key secret = row_key(&row, 2), expected = hmac_sha256(&secret, KEY_BYTES(binding));

                STRING_COPY(ret->name, row_text(&row, 0));
                ret->role = role_from_name(row_text(&row, 1));
                return PROTO_COPY(proof.bytes, enrol->proof) && key_equal(&proof, &expected);
        }
        return false;
}

static void on_visitor_message(Channel *channel, const Message *message, void *userdata) {
        _cleanup_buffer_ Buffer der = {};
        Visitor *v = userdata;
        Manager *m = v->manager;
        Principal joiner;

        if (message->kind_case != CHANNEL__MESSAGE__KIND_ENROL || EXCHANGE(v->has_asked, true))
                return channel_refuse(channel, &(Error){ ERROR_SENDER_REFUSED,
                                                         "A hub takes no work from other machines." });
        if (!check_enrolment(m, channel, message->enrol, &joiner)) {
                log_record(RECORD(DENIED, .machine = joiner.name, .reason = error_name(ERROR_TOKEN_REFUSED)),
                           "Denied a certificate to a machine without a valid invitation.");
                return channel_refuse(
                        channel, &(Error){ ERROR_TOKEN_REFUSED,
                                           "The invitation is spent, expired or revoked. Get a new one." });
        }

        /* A certificate that the store does not know of could not be revoked. */
        DB_WRITE(m->db, "UPDATE invitations SET key = ? WHERE name = ?", DB_BLOB(KEY_BYTES(joiner.key)),
                 DB_TEXT(joiner.name));
        const Error *failure = gate_flush(m->gate);
        if (failure)
                return channel_refuse(channel, failure);

        Identity *identity = member_identity(&m->member);
        _cleanup_(X509_freep) X509 *certificate = certificate_issue(&identity->fleet_private_key, &joiner);

        /* These go first, or a relay could let the new machine meet none but revoked ones. */
        channel_send(channel, MESSAGE(REVOCATIONS, revocations, &identity->revocations));
        certificate_encode(certificate, &der);
        channel_send(channel, MESSAGE(CERTIFICATE, certificate, proto_field(buffer_bytes(&der))));
        log_record(RECORD(JOINED, .machine = joiner.name), "Enrolled the %s %s.", role_name(joiner.role),
                   joiner.name);
}

static void visitor_free(Visitor *v) {
        TAILQ_REMOVE(&v->manager->visitors, v, link);
        v->manager->n_visitors--;
        channel_free(v->channel);
        free(v);
}

static void on_visitor_close(Channel *channel, const Error *error, void *userdata) {
        visitor_free(userdata);
}

void owner_on_incoming(uint64_t call, void *userdata) {
        static const ChannelHandler handler = { .on_message = on_visitor_message,
                                                .on_close = on_visitor_close };
        Manager *m = userdata;

        if (member_identity(&m->member)->self.role != ROLE_OWNER || m->n_visitors >= VISITORS_MAX)
                return;

        Visitor *v = new0(Visitor, 1);

        v->manager = m;
        v->channel =
                channel_accept(&m->member.channels, uplink_connection(m->member.uplink), call, &handler, v);
        TAILQ_INSERT_TAIL(&m->visitors, v, link);
        m->n_visitors++;
}

void owner_done(Manager *m) {
        TAILQ_FOREACH_SAFE(v, &m->visitors, link)
                visitor_free(v);
}
