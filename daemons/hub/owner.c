/* Revoking, and moving the fleet. */

#include "base/audit.h"
#include "hub/owner-private.h"

void errand_free(Errand *errand) {
        sd_bus_message_unref(errand->call);
        free(errand);
}

void errand_start(const Errand *template, const char *path, const void *request, ResponseHandler handler) {
        Errand *errand = new0(Errand, 1);

        *errand = *template;
        sd_bus_message_ref(errand->call);
        (void) member_ask(&errand->manager->member, path, request,
                          errand->response_type ?: &relay__empty__descriptor, handler, errand);
}

int require_owner(const Manager *m, Error *error) {
        if (member_require_joined(&m->member, error) < 0)
                return -EINVAL;
        if (member_identity(&m->member)->self.role != ROLE_OWNER)
                return error_set(error, ERROR_PERMISSION_DENIED,
                                 "Only the fleet's owner, its first hub, may do this.");
        return 0;
}

int require_relay(const Manager *m, Error *error) {
        if (uplink_connection(m->member.uplink))
                return 0;
        return error_set(error, ERROR_TRANSPORT_UNAVAILABLE, "The hub is not connected to its relay. %s",
                         uplink_problem(m->member.uplink));
}

int check_request(const Manager *m, const char *typed, char name[static NAME_SIZE], Error *error) {
        if (require_owner(m, error) < 0)
                return -EINVAL;
        if (name_normalize(typed, name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A name is " NAME_RULE ".");
        if (streq(name, member_identity(&m->member)->self.name))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is this hub itself. Name another machine.", name);
        return 0;
}

bool find_enrolled_key(Manager *m, const char *name, Key *ret) {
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

static int reply_revoked(Manager *m, sd_bus_message *call, bool has_relay_confirmed) {
        return call ? manager_reply_values(m, call, "b", has_relay_confirmed) : 0;
}

static void on_revoked_at_relay(const void *response, const Error *error, void *userdata) {
        _cleanup_(errand_freep) Errand *errand = userdata;
        bool is_done = !error || error->code == ERROR_NOT_FOUND;
        Manager *m = errand->manager;

        if (is_done)
                DB_WRITE(m->db, "DELETE FROM relay_revocations WHERE name = ?", DB_TEXT(errand->token.name));

        if (error && errand->call && !errand->was_known)
                (void) bus_reply_error(errand->call, error);
        else
                (void) reply_revoked(m, errand->call, is_done);
}

void revoke_at_relay(Manager *m, sd_bus_message *call, const char *name, bool was_known) {
        Relay__RevokeRequest request = RELAY__REVOKE_REQUEST__INIT;
        Errand errand = { m, call, .was_known = was_known };

        STRING_COPY(errand.token.name, name);
        request.name = errand.token.name;
        errand_start(&errand, RELAY_METHOD("Revoke"), &request, on_revoked_at_relay);
}

void owner_retry_revocations(Manager *m) {
        DB_FOREACH(row, m->db, "SELECT name FROM relay_revocations")
                revoke_at_relay(m, NULL, row_text(&row, 0), true);
        script_keys_review(m);
}

int owner_revoke(Manager *m, const char *name, const char *uid, sd_bus_message *call, Error *error) {
        Key key;

        /* The signed revocation comes first: it holds whatever the relay does. */
        bool was_known = find_enrolled_key(m, name, &key);
        if (was_known && member_revoke(&m->member, &key, error) < 0)
                return -EIO;

        was_known |= DB_WRITE(m->db, "DELETE FROM invitations WHERE name = ?", DB_TEXT(name)) > 0;
        was_known |= script_keys_revoke(m, name);
        if (was_known) {
                DB_WRITE(m->db, "REPLACE INTO relay_revocations VALUES (?)", DB_TEXT(name));
                audit(m->gate, RECORD(REVOKED, .machine = name, .uid = uid), "Uid %s revoked %s.", uid,
                      name);
        }

        if (uplink_connection(m->member.uplink))
                revoke_at_relay(m, call, name, was_known);
        else if (was_known)
                (void) reply_revoked(m, call, false);
        else
                return error_set(error, ERROR_NOT_FOUND,
                                 "This hub knows no machine, invitation or script named %s, and cannot ask "
                                 "its relay now.",
                                 name);
        return 0;
}

int owner_method_revoke(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        char name[NAME_SIZE];
        const char *typed;
        Error error;

        int r = sd_bus_message_read(call, "s", &typed);
        if (r < 0)
                return r;
        if (check_request(userdata, typed, name, &error) < 0 ||
            owner_revoke(userdata, name, bus_caller_uid(call), call, &error) < 0)
                return bus_reply_error(call, &error);
        return 1;
}

int owner_method_move(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        const char *token;
        Error error;

        int r = sd_bus_message_read(call, "s", &token);
        if (r < 0)
                return r;
        if (require_owner(m, &error) < 0)
                return bus_reply_error(call, &error);
        return joiner_move_owner(&m->member, call, token);
}

int owner_on_leaving_relay(void *userdata, Error *error) {
        Manager *m = userdata;

        /* Their tokens and files name the old relay. */
        DB_WRITE(m->db, "DELETE FROM invitations WHERE key IS NULL");
        DB_WRITE(m->db, "DELETE FROM shared_invitations");
        DB_WRITE(m->db, "DELETE FROM script_keys");
        engine_relay_replaced(manager_engine(m), m->has_met_relay);

        const Error *failure = gate_flush(m->gate);
        return failure ? error_copy(error, failure) : 0;
}
