/* Making, listing and withdrawing invitations. One that names its machine is a row of `invitations` without
 * a key; a row with a key is a machine that has joined, by either kind. */

#include "base/audit.h"
#include "base/text.h"
#include "hub/owner-private.h"
#include "member/move.h"

#define INVITATION_TTL USEC_PER_HOUR
#define USES_MAX 10000
/* An invitation's id is the start of its ticket's hash. */
#define ID_BYTES 4

static int check_name_is_free(Manager *m, const Token *token, Error *error) {
        if (token->kind == TOKEN_SHARED || !find_enrolled_key(m, token->name, &(Key) {}))
                return 0;
        return error_set(error, ERROR_ALREADY_EXISTS,
                         "%s has joined already. Choose another name, or run `nfltrctl revoke %s` first.",
                         token->name, token->name);
}

static void on_invited(const void *response, const Error *error, void *userdata) {
        _cleanup_(errand_freep) Errand *errand = userdata;
        const Token *token = &errand->token;
        Manager *m = errand->manager;
        Error taken;

        /* An older invitation may have been used meanwhile, and its row holds the key to revoke. */
        if (error || check_name_is_free(m, token, &taken) < 0) {
                (void) bus_reply_error(errand->call, error ?: &taken);
                return;
        }

        Key ticket_hash = token_ticket_hash(token), secret = token_enrolment_secret(token);
        _cleanup_free_ char *text = token_format(token);
        const char *uid = bus_caller_uid(errand->call);
        usec_t now = clock_now(CLOCK_REALTIME);
        Value name = DB_TEXT(token->name), role = DB_TEXT(role_name(token->role)),
              ticket = DB_BLOB(KEY_BYTES(ticket_hash)), expires = DB_INT(now + errand->ttl);

        if (token->kind == TOKEN_SHARED) {
                DB_WRITE(m->db, "DELETE FROM shared_invitations WHERE expires < ?", DB_INT(now));
                DB_WRITE(m->db, "INSERT INTO shared_invitations VALUES (?, ?, ?, ?, ?, ?, 0)", name, role,
                         ticket, DB_BLOB(KEY_BYTES(secret)), expires, DB_INT(errand->n_uses));
                audit(m->gate, RECORD(INVITED, .uid = uid),
                      "Uid %s invited up to %u machine%s, each as a %s.", uid, errand->n_uses,
                      errand->n_uses == 1 ? "" : "s", role_name(token->role));
        } else {
                DB_WRITE(m->db, "REPLACE INTO invitations VALUES (?, ?, ?, ?, ?, NULL)", name, role, ticket,
                         DB_BLOB(KEY_BYTES(secret)), expires);
                /* The name is free at the relay, so a revocation still owed to it would hit the new machine.
                 */
                DB_WRITE(m->db, "DELETE FROM relay_revocations WHERE name = ?", name);
                audit(m->gate, RECORD(INVITED, .machine = token->name, .uid = uid),
                      "Uid %s invited the %s %s.", uid, role_name(token->role), token->name);
        }
        (void) manager_reply_values(m, errand->call, "s", text);
}

static void share_at_relay(const Errand *errand, const Key *ticket_hash, ResponseHandler handler) {
        Relay__ShareRequest request = RELAY__SHARE_REQUEST__INIT;

        request.ticket_hash = proto_field(KEY_BYTES(*ticket_hash));
        request.ttl_seconds = errand->ttl / USEC_PER_SEC;
        errand_start(errand, RELAY_METHOD("Share"), &request, handler);
}

static int invite(Errand *errand, const char *name, const char *role, Error *error) {
        Relay__InviteRequest request = RELAY__INVITE_REQUEST__INIT;
        Token *token = &errand->token;
        Manager *m = errand->manager;

        token->secret = key_random();
        token->role = role_from_name(role);
        if (token->kind == TOKEN_SINGLE ? check_request(m, name, token->name, error) < 0 :
                                          require_owner(m, error) < 0)
                return -EINVAL;
        if (!isempty(name) && name_normalize(name, token->name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The names' prefix is " NAME_RULE ".");
        if (token->role != ROLE_NODE && token->role != ROLE_HUB)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The role is node or hub.");
        if (errand->n_uses < 1 || errand->n_uses > USES_MAX)
                return error_set(error, ERROR_INVALID_ARGUMENT, "An invitation has 1 to %d uses.", USES_MAX);
        if (errand->ttl < USEC_PER_SEC || errand->ttl > INVITATION_TTL_MAX)
                return error_set(error, ERROR_INVALID_ARGUMENT, "An invitation lasts from 1 s to 30 days.");
        if (check_name_is_free(m, token, error) < 0 || require_relay(m, error) < 0)
                return -EINVAL;

        Key ticket_hash = token_ticket_hash(token);

        token_address(token, member_identity(&m->member));
        if (token->kind == TOKEN_SHARED) {
                share_at_relay(errand, &ticket_hash, on_invited);
                return 0;
        }

        request.ticket_hash = proto_field(KEY_BYTES(ticket_hash));
        request.name = token->name;
        request.role = (Trust__Role) token->role;
        request.ttl_seconds = errand->ttl / USEC_PER_SEC;
        errand_start(errand, RELAY_METHOD("Invite"), &request, on_invited);
        return 0;
}

int owner_method_invite(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Errand errand = { userdata, call, .n_uses = 1, .ttl = INVITATION_TTL };
        const char *name, *role;
        Error error;

        int r = sd_bus_message_read(call, "ss", &name, &role);
        if (r < 0)
                return r;
        return invite(&errand, name, role, &error) < 0 ? bus_reply_error(call, &error) : 1;
}

int owner_method_create_invitation(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Errand errand = { userdata, call };
        const char *name, *role;
        Error error;

        int r = sd_bus_message_read(call, "ssut", &name, &role, &errand.n_uses, &errand.ttl);
        if (r < 0)
                return r;

        errand.token.kind = errand.n_uses > 1 || isempty(name) ? TOKEN_SHARED : TOKEN_SINGLE;
        return invite(&errand, name, role, &error) < 0 ? bus_reply_error(call, &error) : 1;
}

int owner_method_list_invitations(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Manager *m = userdata;
        Error error;

        if (require_owner(m, &error) < 0)
                return bus_reply_error(call, &error);

        int r = sd_bus_message_new_method_return(call, &reply);
        if (r >= 0)
                r = sd_bus_message_open_container(reply, 'a', "(sssuut)");

        DB_FOREACH(row, m->db,
                   "SELECT ticket_hash, name, role, 1, 0, expires FROM invitations"
                   "  WHERE key IS NULL AND expires >= ?1 UNION ALL "
                   "SELECT ticket_hash, prefix || '*', role, uses, used, expires FROM shared_invitations"
                   "  WHERE expires >= ?1 ORDER BY expires",
                   DB_INT(clock_now(CLOCK_REALTIME))) {
                char id[2 * ID_BYTES + 1];

                hex_encode(bytes_head(row_bytes(&row, 0), ID_BYTES), id);
                if (r >= 0)
                        r = sd_bus_message_append(reply, "(sssuut)", id, row_text(&row, 1),
                                                  row_text(&row, 2), (uint32_t) row_int(&row, 3),
                                                  (uint32_t) row_int(&row, 4), row_int(&row, 5));
        }

        if (r >= 0)
                r = sd_bus_message_close_container(reply);
        return r < 0 ? r : manager_reply(m, call, TAKE_PTR(reply));
}

/* The owner refuses the invitation whatever the relay says. */
static void on_withdrawn(const void *response, const Error *error, void *userdata) {
        errand_free(userdata);
}

static int withdraw(Manager *m, const char *typed, const char *uid, Error *error) {
        char name[NAME_SIZE] = "";
        uint8_t id[ID_BYTES] = {};
        bool is_shared = false;
        Key ticket_hash;

        if (hex_decode(typed, id, ID_BYTES) >= 0) {
                Value start = DB_BLOB(BYTES_OF(id)), size = DB_INT(ID_BYTES);

                DB_FOREACH(
                        row, m->db,
                        "SELECT name FROM invitations WHERE key IS NULL AND substr(ticket_hash, 1, ?2) = ?1",
                        start, size)
                        STRING_COPY(name, row_text(&row, 0));
                DB_FOREACH(
                        row, m->db,
                        "SELECT ticket_hash FROM shared_invitations WHERE substr(ticket_hash, 1, ?2) = ?1",
                        start, size) {
                        ticket_hash = row_key(&row, 0);
                        is_shared = true;
                }
        }

        if (!isempty(name))
                return owner_revoke(m, name, uid, NULL, error);
        if (!is_shared)
                return error_set(error, ERROR_NOT_FOUND,
                                 "No invitation has that id. `nfltrctl invitations` lists them.");

        DB_WRITE(m->db, "DELETE FROM shared_invitations WHERE ticket_hash = ?",
                 DB_BLOB(KEY_BYTES(ticket_hash)));
        audit(m->gate, RECORD(REVOKED, .uid = uid), "Uid %s withdrew the invitation %s.", uid, typed);
        if (uplink_connection(m->member.uplink))
                share_at_relay(&(Errand) { m }, &ticket_hash, on_withdrawn);
        return 0;
}

int owner_method_withdraw_invitation(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *id;
        Error error;

        int r = sd_bus_message_read(call, "s", &id);
        if (r < 0)
                return r;
        if (require_owner(userdata, &error) < 0 || withdraw(userdata, id, bus_caller_uid(call), &error) < 0)
                return bus_reply_error(call, &error);
        return manager_reply_values(userdata, call, "");
}
