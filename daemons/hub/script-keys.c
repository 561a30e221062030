/* Scripts' keys. The relay says which exist. The owner remembers those that it has made, so that it can
 * revoke one while the relay is away, and again at a relay that has been restored from a backup. */

#include "base/audit.h"
#include "hub/owner-private.h"
#include "net/key-file.h"

static int refuse_taken_name(const char *name, Error *error) {
        return error_set(error, ERROR_ALREADY_EXISTS,
                         "A script, machine or invitation is named %s. Choose another name, or run "
                         "`nfltrctl revoke %s` first.",
                         name, name);
}

static void on_admitted(const void *response, const Error *error, void *userdata) {
        _cleanup_(errand_freep) Errand *errand = userdata;
        const Token *token = &errand->token;
        Manager *m = errand->manager;
        Error taken;

        if (error && error->code == ERROR_ALREADY_EXISTS) {
                (void) refuse_taken_name(token->name, &taken);
                error = &taken;
        }
        if (error) {
                (void) bus_reply_error(errand->call, error);
                return;
        }

        _cleanup_free_ char *text = key_file_format(&(KeyFile) { token->relay, token->secret });
        const char *uid = bus_caller_uid(errand->call);
        Key hash = sha256(KEY_BYTES(token->secret));

        DB_WRITE(m->db, "INSERT INTO script_keys VALUES (?, ?, ?, 0)", DB_BLOB(KEY_BYTES(hash)),
                 DB_TEXT(token->name), DB_INT(clock_now(CLOCK_REALTIME)));
        DB_WRITE(m->db, "DELETE FROM relay_revocations WHERE name = ?", DB_TEXT(token->name));
        audit(m->gate, RECORD(INVITED, .machine = token->name, .uid = uid),
              "Uid %s made a key for the script %s.", uid, token->name);
        (void) manager_reply_values(m, errand->call, "s", text);
}

int owner_method_create_key(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Relay__AdmitRequest request = RELAY__ADMIT_REQUEST__INIT;
        Errand errand = { userdata, call, { .secret = key_random() } };
        Key hash = sha256(KEY_BYTES(errand.token.secret));
        char *name = errand.token.name;
        Manager *m = userdata;
        const char *typed;
        Error error;

        int r = sd_bus_message_read(call, "s", &typed);
        if (r < 0)
                return r;
        if (check_request(m, typed, name, &error) < 0 || require_relay(m, &error) < 0 ||
            (name_is_taken(m, name) && refuse_taken_name(name, &error) < 0))
                return bus_reply_error(call, &error);

        errand.token.relay = member_identity(&m->member)->relay;
        request.name = name;
        request.role = TRUST__ROLE__ROLE_SCRIPT;
        request.key_hash = proto_field(KEY_BYTES(hash));
        errand_start(&errand, RELAY_METHOD("Admit"), &request, on_admitted);
        return 1;
}

static int add_script(Manager *m, const Relay__Script *script, sd_bus_message *reply) {
        bool is_revoked = false;
        usec_t created = 0;

        if (!name_is_valid(script->name))
                return 0;

        DB_FOREACH(row, m->db, "SELECT created, is_revoked FROM script_keys WHERE key_hash = ?",
                   DB_BLOB(proto_bytes(script->key_hash))) {
                created = row_int(&row, 0);
                is_revoked = row_int(&row, 1);
        }

        if (is_revoked && uplink_connection(m->member.uplink))
                revoke_at_relay(m, NULL, script->name, true);
        return reply && !is_revoked ? sd_bus_message_append(reply, "(st)", script->name, created) : 0;
}

static void on_listed(const void *response, const Error *error, void *userdata) {
        _cleanup_(errand_freep) Errand *errand = userdata;
        _cleanup_message_ sd_bus_message *reply = NULL;
        const Relay__Scripts *list = response;
        int r = 0;

        if (errand->call && error)
                (void) bus_reply_error(errand->call, error);
        else if (errand->call && (r = sd_bus_message_new_method_return(errand->call, &reply)) >= 0)
                r = sd_bus_message_open_container(reply, 'a', "(st)");

        for (size_t i = 0; r >= 0 && list && i < list->n_scripts; i++)
                r = add_script(errand->manager, list->scripts[i], reply);

        if (r >= 0 && reply && sd_bus_message_close_container(reply) >= 0)
                (void) manager_reply(errand->manager, errand->call, TAKE_PTR(reply));
}

static void list_at_relay(Manager *m, sd_bus_message *call) {
        errand_start(&(Errand) { m, call, .response_type = &relay__scripts__descriptor },
                     RELAY_METHOD("ListScripts"), &(Relay__Empty) RELAY__EMPTY__INIT, on_listed);
}

int owner_method_list_keys(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Error error;

        if (require_owner(userdata, &error) < 0 || require_relay(userdata, &error) < 0)
                return bus_reply_error(call, &error);

        list_at_relay(userdata, call);
        return 1;
}

bool script_keys_revoke(Manager *m, const char *name) {
        return DB_WRITE(m->db, "UPDATE script_keys SET is_revoked = 1 WHERE name = ? AND NOT is_revoked",
                        DB_TEXT(name)) > 0;
}

void script_keys_review(Manager *m) {
        DB_FOREACH(row, m->db, "SELECT 1 FROM script_keys WHERE is_revoked LIMIT 1")
                list_at_relay(m, NULL);
}
