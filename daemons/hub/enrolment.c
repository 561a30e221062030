/* Machines that dial the owner: to join, or to follow it to a new relay. */

#include "base/log.h"
#include "hub/owner-private.h"
#include "member/move.h"

#define VISITORS_MAX 1024

/* It can ask for its certificate, and for nothing else. */
typedef struct Visitor {
        Manager *manager;
        TAILQ_ENTRY(Visitor) link;
        Channel *channel;
        bool has_asked;

        Principal joiner;
        Key ticket_hash;
        Request *admission;
        /* This visit has spent a use, and no certificate has left for it. */
        bool may_refund;
} Visitor;

static int refuse_token(Error *error) {
        return error_set(error, ERROR_TOKEN_REFUSED,
                         "The invitation is spent, expired or revoked. Get a new one.");
}

static int refuse_name(const char *name, Error *error) {
        return error_set(
                error, ERROR_ALREADY_EXISTS,
                "The name %s is taken. Join with --name OTHER, or run `nfltrctl revoke %s` on the owner "
                "and join again.",
                name, name);
}

/* The proof is bound to this handshake, so a relay can neither make one nor pass one on. */
static bool is_proved(const Visitor *v, const Channel__Enrol *enrol, Key secret) {
        Key binding = channel_binding(v->channel), expected = hmac_sha256(&secret, KEY_BYTES(binding)),
            proof;

        return PROTO_COPY(proof.bytes, enrol->proof) && key_equal(&proof, &expected);
}

bool name_is_taken(Manager *m, const char *name) {
        DB_FOREACH(row, m->db, "SELECT 1 FROM invitations WHERE name = ? AND expires >= ?", DB_TEXT(name),
                   DB_INT(clock_now(CLOCK_REALTIME)))
                return true;
        return streq(name, member_identity(&m->member)->self.name) || find_enrolled_key(m, name, &(Key) {});
}

static int spend_shared_use(Visitor *v, const Channel__Enrol *enrol, Error *error) {
        Value ticket = DB_BLOB(KEY_BYTES(v->ticket_hash));
        Principal *joiner = &v->joiner;
        Manager *m = v->manager;

        DB_FOREACH(row, m->db,
                   "SELECT prefix, role, secret FROM shared_invitations"
                   "  WHERE ticket_hash = ? AND used < uses AND expires >= ?",
                   ticket, DB_INT(clock_now(CLOCK_REALTIME))) {
                if (!is_proved(v, enrol, row_key(&row, 2)))
                        break;
                if (name_normalize(enrol->name, joiner->name) < 0 ||
                    !startswith(joiner->name, row_text(&row, 0)))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "The invitation is for names that start with \"%s\".",
                                         row_text(&row, 0));
                joiner->role = role_from_name(row_text(&row, 1));
        }
        if (joiner->role == ROLE_NONE)
                return refuse_token(error);
        if (name_is_taken(m, joiner->name))
                return refuse_name(joiner->name, error);

        DB_WRITE(m->db,
                 "REPLACE INTO invitations SELECT ?, role, ticket_hash, secret, expires, ?"
                 "  FROM shared_invitations WHERE ticket_hash = ?",
                 DB_TEXT(joiner->name), DB_BLOB(KEY_BYTES(joiner->key)), ticket);
        DB_WRITE(m->db, "UPDATE shared_invitations SET used = used + 1 WHERE ticket_hash = ?", ticket);
        v->may_refund = true;
        return 0;
}

static int check_stranger(Visitor *v, const Channel__Enrol *enrol, Error *error) {
        Value key = DB_BLOB(KEY_BYTES(v->joiner.key));
        Manager *m = v->manager;

        DB_FOREACH(row, m->db,
                   "SELECT name, role, secret FROM invitations"
                   "  WHERE ticket_hash = ? AND (key = ? OR (key IS NULL AND expires >= ?))",
                   DB_BLOB(KEY_BYTES(v->ticket_hash)), key, DB_INT(clock_now(CLOCK_REALTIME))) {
                if (!is_proved(v, enrol, row_key(&row, 2)))
                        return refuse_token(error);
                STRING_COPY(v->joiner.name, row_text(&row, 0));
                v->joiner.role = role_from_name(row_text(&row, 1));
        }
        if (v->joiner.role == ROLE_NONE)
                return spend_shared_use(v, enrol, error);

        DB_WRITE(m->db, "UPDATE invitations SET key = ? WHERE name = ?", key, DB_TEXT(v->joiner.name));
        return 0;
}

/* Its certificate says who it is. The ticket shows that it is on its way to this relay, and not an older
 * one. */
static int check_member(Visitor *v, Error *error) {
        Manager *m = v->manager;
        Token move = move_token(member_identity(&m->member));
        Key expected = token_ticket_hash(&move), enrolled;
        bool is_current = key_equal(&v->ticket_hash, &expected);

        DB_FOREACH(row, m->db, "SELECT 1 FROM shared_invitations WHERE ticket_hash = ?",
                   DB_BLOB(KEY_BYTES(v->ticket_hash)))
                is_current = true;

        if (!is_current)
                return refuse_token(error);
        if (find_enrolled_key(m, v->joiner.name, &enrolled) && !key_equal(&enrolled, &v->joiner.key))
                return refuse_name(v->joiner.name, error);

        /* A store from a backup may not know it. */
        DB_WRITE(m->db,
                 "INSERT INTO invitations VALUES (?1, ?2, x'', x'', 0, ?3)"
                 "  ON CONFLICT DO UPDATE SET role = ?2, key = ?3",
                 DB_TEXT(v->joiner.name), DB_TEXT(role_name(v->joiner.role)),
                 DB_BLOB(KEY_BYTES(v->joiner.key)));
        return 0;
}

static void send_certificate(Visitor *v) {
        Identity *identity = member_identity(&v->manager->member);
        _cleanup_(X509_freep) X509 *certificate =
                certificate_issue(&identity->fleet_private_key, &v->joiner);
        _cleanup_buffer_ Buffer der = {};

        /* These go first, or a relay could let the new machine meet none but revoked ones. */
        channel_send(v->channel, MESSAGE(REVOCATIONS, revocations, &identity->revocations));
        certificate_encode(certificate, &der);
        channel_send(v->channel, MESSAGE(CERTIFICATE, certificate, proto_field(buffer_bytes(&der))));
        log_record(RECORD(JOINED, .machine = v->joiner.name), "Enrolled the %s %s.",
                   role_name(v->joiner.role), v->joiner.name);
}

static void on_admitted(const void *response, const Error *failure, void *userdata) {
        Visitor *v = userdata;
        Database *db = v->manager->db;
        Error error;

        v->admission = NULL;
        if (!failure)
                return send_certificate(v);
        if (failure->code != ERROR_ALREADY_EXISTS)
                return channel_refuse(v->channel, failure);

        /* The relay has a machine of that name which the store does not know. */
        if (v->may_refund && DB_WRITE(db, "DELETE FROM invitations WHERE name = ? AND key = ?",
                                      DB_TEXT(v->joiner.name), DB_BLOB(KEY_BYTES(v->joiner.key))) > 0)
                DB_WRITE(db, "UPDATE shared_invitations SET used = used - 1 WHERE ticket_hash = ?",
                         DB_BLOB(KEY_BYTES(v->ticket_hash)));
        (void) refuse_name(v->joiner.name, &error);
        channel_refuse(v->channel, &error);
}

static int enrol_visitor(Visitor *v, const Channel__Enrol *enrol, Error *error) {
        Relay__AdmitRequest request = RELAY__ADMIT_REQUEST__INIT;
        bool is_member = channel_peer(v->channel)->role != ROLE_NONE;
        bool is_guest = enrol->relay_key_hash.len > 0;
        Manager *m = v->manager;
        Visitor *other;

        v->joiner = is_member ? *channel_peer(v->channel) : (Principal) { channel_peer(v->channel)->key };
        TAILQ_FOREACH(other, &m->visitors, link)
                other->may_refund &= !key_equal(&other->joiner.key, &v->joiner.key);

        if (!PROTO_COPY(v->ticket_hash.bytes, enrol->ticket_hash))
                return refuse_token(error);
        if (require_relay(m, error) < 0 ||
            (is_member ? check_member(v, error) : check_stranger(v, enrol, error)) < 0)
                return -EINVAL;

        /* A revocation that the relay is still owed would hit this machine, which takes the old one's place.
         */
        bool was_revoked =
                DB_WRITE(m->db, "DELETE FROM relay_revocations WHERE name = ?", DB_TEXT(v->joiner.name)) > 0;

        /* A certificate that the store does not know of could not be revoked. */
        const Error *failure = gate_flush(m->gate);
        if (failure)
                return error_copy(error, failure);

        if (!is_guest) {
                send_certificate(v);
                return 0;
        }

        request.name = v->joiner.name;
        request.role = (Trust__Role) v->joiner.role;
        request.key_hash = enrol->relay_key_hash;
        request.replace = is_member || was_revoked;
        v->admission = member_ask(&m->member, RELAY_METHOD("Admit"), &request, &relay__empty__descriptor,
                                  on_admitted, v);
        return 0;
}

static void on_visitor_message(Channel *channel, const Message *message, void *userdata) {
        Visitor *v = userdata;
        Error error;

        if (message->kind_case != CHANNEL__MESSAGE__KIND_ENROL || EXCHANGE(v->has_asked, true))
                channel_refuse(channel, &(Error) { ERROR_SENDER_REFUSED,
                                                   "A hub takes no work from other machines." });
        else if (enrol_visitor(v, message->enrol, &error) < 0) {
                log_record(RECORD(DENIED, .machine = v->joiner.name, .reason = error_name(error.code)),
                           "Denied a certificate to a machine: %s", error.message);
                channel_refuse(channel, &error);
        }
}

static void visitor_free(Visitor *v) {
        TAILQ_REMOVE(&v->manager->visitors, v, link);
        v->manager->n_visitors--;
        request_cancel(v->admission);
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
