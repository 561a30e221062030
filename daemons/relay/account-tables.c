#include "relay/account-tables.h"
#include "base/backup.h"
#include "relay/mailbox-tables.h"

#define MACHINES_PER_ACCOUNT_MAX 20000
/* Their list fits in one small answer. */
#define SCRIPTS_PER_ACCOUNT_MAX 500

const char *const relay_migrations[] = {
        "CREATE TABLE machines ("
        "  account TEXT NOT NULL, name TEXT NOT NULL, role TEXT NOT NULL, key_hash BLOB NOT NULL UNIQUE,"
        "  ticket_hash BLOB NOT NULL UNIQUE, PRIMARY KEY (account, name)) STRICT;"
        /* An owner's invitation has an empty name. */
        "CREATE TABLE invitations ("
        "  account TEXT NOT NULL, name TEXT NOT NULL, role TEXT NOT NULL, ticket_hash BLOB NOT NULL UNIQUE,"
        "  expires INTEGER NOT NULL, PRIMARY KEY (account, name)) STRICT",
        "ALTER TABLE machines ADD COLUMN stamp TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE shared_tickets ("
        "  ticket_hash BLOB PRIMARY KEY, account TEXT NOT NULL, expires INTEGER NOT NULL) STRICT",
        "ALTER TABLE machines ADD COLUMN deputy_hash BLOB NOT NULL DEFAULT x''",
        MAILBOX_SCHEMA,
        MAILBOX_EXPIRY_SCHEMA,
        NULL,
};

static int make_room(Database *db, const StoreJob *job, Error *error) {
        Value now = DB_INT(clock_now(CLOCK_REALTIME));

        DB_WRITE(db, "DELETE FROM invitations WHERE expires < ?", now);
        DB_WRITE(db, "DELETE FROM shared_tickets WHERE expires < ?", now);
        DB_FOREACH(row, db,
                   "SELECT count(*), count(*) + (SELECT count(*) FROM invitations WHERE account = ?1) +"
                   "  (SELECT count(*) FROM shared_tickets WHERE account = ?1) FROM machines WHERE account "
                   "= ?1",
                   DB_TEXT(job->account)) {
                /* The job may have queued behind the removal of its account. */
                if (row_int(&row, 0) == 0 && job->role != ROLE_OWNER)
                        return error_set(error, ERROR_UNAUTHENTICATED, "The account has been removed.");
                if (row_int(&row, 1) >= MACHINES_PER_ACCOUNT_MAX)
                        return error_set(error, ERROR_LIMIT_EXCEEDED,
                                         "An account has at most %d machines. Revoke some.",
                                         MACHINES_PER_ACCOUNT_MAX);
        }

        if (job->role != ROLE_SCRIPT)
                return 0;

        DB_FOREACH(row, db, "SELECT count(*) FROM machines WHERE account = ? AND role = 'script'",
                   DB_TEXT(job->account))
                if (row_int(&row, 0) >= SCRIPTS_PER_ACCOUNT_MAX)
                        return error_set(error, ERROR_LIMIT_EXCEEDED,
                                         "An account has at most %d scripts' keys. Revoke some.",
                                         SCRIPTS_PER_ACCOUNT_MAX);
        return 0;
}

static int invite(Database *db, StoreJob *job, Error *error) {
        usec_t now = clock_now(CLOCK_REALTIME);

        DB_FOREACH(row, db, "SELECT 1 FROM machines WHERE account = ?1 AND (name = ?2 OR ?2 = '')",
                   DB_TEXT(job->account), DB_TEXT(job->name)) {
                if (job->role == ROLE_OWNER)
                        return error_set(
                                error, ERROR_ALREADY_EXISTS,
                                "The account %s has an owner already. Use --account for another fleet.",
                                job->account);
                return error_set(
                        error, ERROR_ALREADY_EXISTS,
                        "A machine named %s has joined already. Choose another name, or run `nfltrctl "
                        "revoke %s` first.",
                        job->name, job->name);
        }

        if (make_room(db, job, error) < 0)
                return -EINVAL;

        if (DB_WRITE(db,
                     "INSERT INTO invitations VALUES (?, ?, ?, ?, ?) ON CONFLICT (ticket_hash) DO NOTHING "
                     "ON CONFLICT DO UPDATE SET role = ?3, ticket_hash = ?4, expires = ?5",
                     DB_TEXT(job->account), DB_TEXT(job->name), DB_TEXT(role_name(job->role)),
                     DB_BLOB(KEY_BYTES(job->ticket_hash)), DB_INT(now + job->ttl)) == 0)
                return error_set(error, ERROR_ALREADY_EXISTS, "That ticket is in use.");
        return 0;
}

static int share_ticket(Database *db, StoreJob *job, Error *error) {
        Value ticket = DB_BLOB(KEY_BYTES(job->ticket_hash)), account = DB_TEXT(job->account);

        DB_WRITE(db, "DELETE FROM shared_tickets WHERE ticket_hash = ? AND account = ?", ticket, account);
        if (job->ttl == 0)
                return 0;
        if (make_room(db, job, error) < 0)
                return -EINVAL;
        if (DB_WRITE(db, "INSERT OR IGNORE INTO shared_tickets VALUES (?, ?, ?)", ticket, account,
                     DB_INT(clock_now(CLOCK_REALTIME) + job->ttl)) == 0)
                return error_set(error, ERROR_ALREADY_EXISTS, "That ticket is in use.");
        return 0;
}

static int admit(Database *db, StoreJob *job, Error *error) {
        Value key = DB_BLOB(KEY_BYTES(job->key_hash)), account = DB_TEXT(job->account),
              name = DB_TEXT(job->name), role = DB_TEXT(role_name(job->role));
        /* No ticket has this hash. */
        Key no_ticket = key_random();
        int n_written = -1;

        DB_FOREACH(row, db, "SELECT stamp FROM machines WHERE account = ? AND name = ?", account, name) {
                STRING_COPY(job->stamp, row_text(&row, 0));
                n_written = 0;
        }

        if (n_written == 0)
                n_written = DB_WRITE(db,
                                     "UPDATE OR IGNORE machines SET key_hash = ?4, deputy_hash = "
                                     "iif(key_hash = ?4, deputy_hash, x'') WHERE account = ?1 AND "
                                     "name = ?2 AND role = ?3 AND (key_hash = ?4 OR ?5)",
                                     account, name, role, key, DB_INT(job->may_replace));
        else if (make_room(db, job, error) < 0)
                return -EINVAL;
        else
                n_written = DB_WRITE(db, "INSERT OR IGNORE INTO machines VALUES (?, ?, ?, ?, ?, '', x'')",
                                     account, name, role, key, DB_BLOB(KEY_BYTES(no_ticket)));

        return n_written > 0 ? 0 : error_set(error, ERROR_ALREADY_EXISTS, "The name or the key is in use.");
}

static int remove_account(Database *db, StoreJob *job, Error *error) {
        Value account = DB_TEXT(job->account);
        int n = DB_WRITE(db, "DELETE FROM machines WHERE account = ?", account);

        n += DB_WRITE(db, "DELETE FROM invitations WHERE account = ?", account);
        n += DB_WRITE(db, "DELETE FROM shared_tickets WHERE account = ?", account);
        if (n == 0)
                return error_set(error, ERROR_NOT_FOUND,
                                 "No account is named %s. `nfltrctl relay accounts` lists them.",
                                 job->account);
        return 0;
}

static void read_machine(Row *row, StoreJob *job) {
        STRING_COPY(job->account, row_text(row, 0));
        if (!isempty(row_text(row, 1)))
                STRING_COPY(job->name, row_text(row, 1));
        job->role = role_from_name(row_text(row, 2));
}

static int redeem(Database *db, StoreJob *job, Error *error) {
        Value ticket = DB_BLOB(KEY_BYTES(job->ticket_hash)), key = DB_BLOB(KEY_BYTES(job->key_hash));

        DB_FOREACH(row, db,
                   "SELECT account, name, role FROM machines WHERE ticket_hash = ? AND key_hash = ?", ticket,
                   key) {
                read_machine(&row, job);
                return 0;
        }

        DB_FOREACH(row, db,
                   "SELECT account, name, role FROM invitations WHERE ticket_hash = ? AND expires >= ?",
                   ticket, DB_INT(clock_now(CLOCK_REALTIME)))
                read_machine(&row, job);

        DB_FOREACH(row, db, "SELECT account FROM shared_tickets WHERE ticket_hash = ? AND expires >= ?",
                   ticket, DB_INT(clock_now(CLOCK_REALTIME)))
                if (job->role == ROLE_NONE) {
                        STRING_COPY(job->account, row_text(&row, 0));
                        return 0;
                }

        if (job->role == ROLE_OWNER && isempty(job->name))
                return error_set(error, ERROR_INVALID_ARGUMENT, "An owner needs a name of " NAME_RULE ".");
        if (job->role == ROLE_NONE ||
            DB_WRITE(db, "INSERT OR IGNORE INTO machines VALUES (?, ?, ?, ?, ?, '', x'')",
                     DB_TEXT(job->account), DB_TEXT(job->name), DB_TEXT(role_name(job->role)), key,
                     ticket) == 0)
                return error_set(error, ERROR_TOKEN_REFUSED,
                                 "The token is spent, expired or not from this relay. Get a new one.");

        DB_WRITE(db, "DELETE FROM invitations WHERE ticket_hash = ?", ticket);
        return 0;
}

static int revoke_machine(Database *db, StoreJob *job, Error *error) {
        Value account = DB_TEXT(job->account), name = DB_TEXT(job->name);
        int n = DB_WRITE(db, "DELETE FROM machines WHERE account = ? AND name = ?", account, name);

        n += DB_WRITE(db, "DELETE FROM invitations WHERE account = ? AND name = ?", account, name);
        return n > 0 ? 0 :
                       error_set(error, ERROR_NOT_FOUND, "No machine, invitation or script is named %s.",
                                 job->name);
}

static int keep_stamp(Database *db, StoreJob *job, Error *error) {
        DB_WRITE(db, "UPDATE machines SET stamp = ? WHERE key_hash = ?", DB_TEXT(job->stamp),
                 DB_BLOB(KEY_BYTES(job->key_hash)));
        return 0;
}

static int deputize(Database *db, StoreJob *job, Error *error) {
        DB_WRITE(db, "UPDATE machines SET deputy_hash = ?1 WHERE key_hash = ?2 AND deputy_hash != ?1",
                 DB_BLOB(KEY_BYTES(job->deputy_hash)), DB_BLOB(KEY_BYTES(job->key_hash)));
        return 0;
}

static int back_up(Database *db, StoreJob *job, Error *error) {
        return backup_step(job->backup, db, -1, MAILBOX_LAST_WORDS, error);
}

int account_tables_run(Database *db, StoreJob *job, Error *error) {
        static int (*const operations[])(Database *, StoreJob *, Error *) = {
                [STORE_INVITE] = invite,         [STORE_REDEEM] = redeem,
                [STORE_REVOKE] = revoke_machine, [STORE_SHARE] = share_ticket,
                [STORE_ADMIT] = admit,           [STORE_REMOVE_ACCOUNT] = remove_account,
                [STORE_STAMP] = keep_stamp,      [STORE_BACKUP] = back_up,
                [STORE_DEPUTIZE] = deputize,
        };

        return operations[job->operation](db, job, error);
}

void account_tables_load(Database *db, MachineVisitor visit, void *userdata) {
        DB_FOREACH(row, db,
                   "SELECT 1 FROM machines WHERE length(key_hash) != 32 OR role NOT IN ('owner', 'hub', "
                   "'node', 'script')")
                database_set_damaged(db, "a machine has no key or role");
        DB_FOREACH(row, db, "SELECT account, name, role, key_hash, stamp, deputy_hash FROM machines")
                visit(row_text(&row, 0), row_text(&row, 1), role_from_name(row_text(&row, 2)),
                      (const Key *) row_bytes(&row, 3).data, row_text(&row, 4),
                      row_bytes(&row, 5).size == KEY_SIZE ? (const Key *) row_bytes(&row, 5).data : NULL,
                      userdata);
}
