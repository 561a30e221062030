#include "node/store.h"

static const char *const migrations[] = {
        "CREATE TABLE ledger (id TEXT NOT NULL) STRICT;"
        "INSERT INTO ledger VALUES (lower(hex(randomblob(16))));"

        "CREATE TABLE turns ("
        "  id TEXT PRIMARY KEY, agent_id TEXT NOT NULL, hub_key TEXT NOT NULL, hub_id TEXT NOT NULL,"
        "  number INTEGER NOT NULL, attempt INTEGER NOT NULL, state INTEGER NOT NULL,"
        "  boot_id TEXT NOT NULL, deadline INTEGER NOT NULL, has_workspace INTEGER NOT NULL"
        ") STRICT, WITHOUT ROWID;"
        "CREATE INDEX turns_by_agent ON turns (agent_id);"
        "CREATE INDEX open_turns ON turns (state) WHERE state = 0;"

        /* See berths.c. */
        "CREATE TABLE berths ("
        "  agent_id TEXT PRIMARY KEY, has_checkout INTEGER NOT NULL, is_shared INTEGER NOT NULL,"
        "  returns_edits INTEGER NOT NULL, mirror TEXT NOT NULL, commit_id TEXT NOT NULL,"
        "  name TEXT NOT NULL, push_url TEXT NOT NULL, is_evicted INTEGER NOT NULL,"
        "  disk_bytes INTEGER NOT NULL, stake INTEGER NOT NULL, used INTEGER NOT NULL,"
        "  pushed_commit TEXT NOT NULL"
        ") STRICT, WITHOUT ROWID;"
        "CREATE TABLE mirrors ("
        "  key TEXT PRIMARY KEY, disk_bytes INTEGER NOT NULL, used INTEGER NOT NULL"
        ") STRICT",

        "ALTER TABLE ledger ADD is_draining INTEGER NOT NULL DEFAULT 0",

        "ALTER TABLE turns ADD is_monitor INTEGER NOT NULL DEFAULT 0;"
        "ALTER TABLE turns ADD start_offset INTEGER NOT NULL DEFAULT 0;"
        "ALTER TABLE turns ADD start_event INTEGER NOT NULL DEFAULT 0;"
        "ALTER TABLE turns ADD start_line INTEGER NOT NULL DEFAULT 0",

        /* See approvals.c. */
        "CREATE TABLE spent_grants (id TEXT PRIMARY KEY, expires INTEGER NOT NULL) STRICT, WITHOUT ROWID;"
        "ALTER TABLE ledger ADD grant_horizon INTEGER",
        NULL,
};

int store_open(const char *directory, Database **ret, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/ledger.db", directory);

        return database_open(path, migrations, ret, error);
}

static void save(void *db, const Entry *e) {
        DB_WRITE(db,
                 "INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
                 "  ON CONFLICT DO UPDATE SET attempt = ?6, state = ?7, boot_id = ?8, deadline = ?9,"
                 "  has_workspace = ?10, is_monitor = ?11, start_offset = ?12, start_event = ?13,"
                 "  start_line = ?14",
                 DB_TEXT(e->turn_id), DB_TEXT(e->agent_id), DB_TEXT(e->hub_key), DB_TEXT(e->hub_id),
                 DB_INT(e->number), DB_INT(e->attempt), DB_INT(e->state), DB_TEXT(e->boot_id),
                 DB_INT(e->deadline), DB_INT(e->has_workspace), DB_INT(e->is_monitor),
                 DB_INT(e->start.offset), DB_INT(e->start.event), DB_INT(e->start.line));
}

static void save_draining(void *db, bool is_draining) {
        DB_WRITE(db, "UPDATE ledger SET is_draining = ?", DB_INT(is_draining));
}

static bool read_entry(Row *row, Entry *ret) {
        *ret = (Entry) { .number = row_int(row, 4),
                         .attempt = row_int(row, 5),
                         .state = row_int_up_to(row, 6, ENTRY_TOMBSTONE),
                         .deadline = row_int(row, 8),
                         .has_workspace = row_int(row, 9),
                         .is_monitor = row_int(row, 10),
                         .start = { row_int(row, 11), row_int(row, 12), row_int(row, 13) } };
        STRING_COPY(ret->turn_id, row_text(row, 0));
        STRING_COPY(ret->agent_id, row_text(row, 1));
        STRING_COPY(ret->hub_key, row_text(row, 2));
        STRING_COPY(ret->hub_id, row_text(row, 3));
        STRING_COPY(ret->boot_id, row_text(row, 7));
        return true;
}

static bool load(void *db, const char *prefix, Entry *ret) {
        /* Ids are hexadecimal, so "g" sorts after whatever follows the prefix. */
        DB_FOREACH(row, db, "SELECT * FROM turns WHERE id >= ?1 AND id < ?1 || 'g'", DB_TEXT(prefix))
                return read_entry(&row, ret);
        return false;
}

static bool load_agent(void *db, const char *agent_id, Entry *ret) {
        DB_FOREACH(row, db, "SELECT * FROM turns WHERE agent_id = ?", DB_TEXT(agent_id))
                return read_entry(&row, ret);
        return false;
}

const LedgerStore store_writes = { save, save_draining, load, load_agent };

int store_load(Database *db, Ledger *ledger, Error *error) {
        Entry entry;

        DB_FOREACH(row, db, "SELECT id, is_draining FROM ledger") {
                STRING_COPY(ledger->id, row_text(&row, 0));
                ledger->is_draining = row_int(&row, 1);
        }
        if (!random_id_is_valid(ledger->id))
                database_set_damaged(db, "the ledger has no id");
        DB_FOREACH(row, db, "SELECT * FROM turns WHERE state = 0")
                if (read_entry(&row, &entry))
                        ledger_adopt(ledger, &entry);
        return database_commit(db, error);
}
