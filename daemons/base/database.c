#include "base/database.h"

typedef struct Statement {
        const char *sql;
        sqlite3_stmt *prepared;
} Statement;

struct Database {
        sqlite3 *handle;
        Statement *statements;
        size_t n_statements;

        bool in_transaction;
        Error failure;

        void (*on_begin)(void *userdata);
        void *userdata;
};

static bool check(Database *db, int result) {
        if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
                return true;
        if (db->failure.code != ERROR_NONE)
                return false;

        const char *path = strempty(sqlite3_db_filename(db->handle, "main"));
        if (result == SQLITE_FULL)
                (void) error_set(&db->failure, ERROR_STORAGE_FULL,
                                 "The disk that holds %s is full. Free some space and try again.", path);
        else
                (void) error_set(&db->failure, ERROR_INTERNAL, "Cannot use %s: %s.", path,
                                 sqlite3_errmsg(db->handle));
        return false;
}

static bool execute(Database *db, const char *sql) {
        return check(db, sqlite3_exec(db->handle, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(Database *db, const char *sql) {
        sqlite3_stmt *prepared;

        for (size_t i = 0; i < db->n_statements; i++)
                if (db->statements[i].sql == sql)
                        return db->statements[i].prepared;

        if (!check(db, sqlite3_prepare_v3(db->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL)))
                return NULL;

        db->statements = must(reallocarray(db->statements, db->n_statements + 1, sizeof(Statement)));
        db->statements[db->n_statements++] = (Statement){ sql, prepared };
        return prepared;
}

static int bind_value(sqlite3_stmt *statement, int position, const Value *v) {
        const void *data = v->bytes.data ?: (const uint8_t *) "";

        switch (v->type) {
        case SQLITE_INTEGER:
                return sqlite3_bind_int64(statement, position, v->integer);
        case SQLITE_FLOAT:
                return sqlite3_bind_double(statement, position, v->real);
        case SQLITE_TEXT:
                return sqlite3_bind_text(statement, position, data, (int) v->bytes.size, SQLITE_STATIC);
        default:
                return sqlite3_bind_blob64(statement, position, data, v->bytes.size, SQLITE_STATIC);
        }
}

Row database_query(Database *db, const char *sql, const Value *values) {
        sqlite3_stmt *statement = prepare(db, sql);

        for (int i = 0; statement && values[i].type != 0; i++)
                if (!check(db, bind_value(statement, i + 1, &values[i])))
                        statement = NULL;
        return (Row){ db, statement };
}

bool row_next(Row *row) {
        if (!row->statement)
                return false;

        int result = sqlite3_step(row->statement);
        return check(row->db, result) && result == SQLITE_ROW;
}

void row_done(Row *row) {
        (void) sqlite3_reset(row->statement);
}

uint64_t row_int(Row *row, int column) {
        return sqlite3_column_int64(row->statement, column);
}

double row_real(Row *row, int column) {
        return sqlite3_column_double(row->statement, column);
}

const char *row_text(Row *row, int column) {
        return strempty((const char *) sqlite3_column_text(row->statement, column));
}

Bytes row_bytes(Row *row, int column) {
        const void *data = sqlite3_column_blob(row->statement, column);

        return BYTES(data ?: "", (size_t) sqlite3_column_bytes(row->statement, column));
}

static void run(Database *db, const char *sql, const Value *values) {
        _cleanup_(row_done) Row row = database_query(db, sql, values);

        (void) row_next(&row);
}

int database_write(Database *db, const char *sql, const Value *values) {
        if (!db->in_transaction) {
                db->in_transaction = true;
                run(db, "BEGIN IMMEDIATE", &(Value){});
                if (db->on_begin)
                        db->on_begin(db->userdata);
        }

        /* SQLite may have rolled back by itself, and then this write would be committed alone. */
        if (db->failure.code != ERROR_NONE)
                return 0;

        run(db, sql, values);
        return sqlite3_changes(db->handle);
}

void database_rollback(Database *db) {
        (void) sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
        db->in_transaction = false;
        db->failure.code = ERROR_NONE;
}

int database_commit(Database *db, Error *error) {
        if (EXCHANGE(db->in_transaction, false) && db->failure.code == ERROR_NONE)
                run(db, "COMMIT", &(Value){});
        if (db->failure.code == ERROR_NONE)
                return 0;

        *error = db->failure;
        database_rollback(db);
        return error->code == ERROR_STORAGE_FULL ? -ENOSPC : -EIO;
}

void database_on_begin(Database *db, void (*callback)(void *userdata), void *userdata) {
        db->on_begin = callback;
        db->userdata = userdata;
}

static bool migrate(Database *db, const char *const *migrations, size_t version) {
        for (; migrations[version]; version++) {
                _cleanup_free_ char *sql =
                        xasprintf("BEGIN IMMEDIATE; %s; PRAGMA user_version = %zu; COMMIT",
                                  migrations[version], version + 1);
                if (!execute(db, sql))
                        return false;
        }
        return true;
}

int database_open(const char *path, const char *const *migrations, Database **ret, Error *error) {
        _cleanup_(database_freep) Database *db = new0(Database, 1);
        size_t version = 0, newest = strv_length((char *const *) migrations);
        int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;

        /* With an exclusive lock there is no shared-memory index, and no locking per transaction. */
        if (check(db, sqlite3_open_v2(path, &db->handle, flags, NULL)) &&
            execute(db, "PRAGMA locking_mode = EXCLUSIVE"))
                DB_FOREACH(row, db, "PRAGMA user_version")
                        version = row_int(&row, 0);

        if (version > newest)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is from a newer nfltr (format %zu; this one knows %zu). Upgrade nfltr.",
                                 path, version, newest);

        if (db->failure.code != ERROR_NONE ||
            !execute(db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                         "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608") ||
            !migrate(db, migrations, version)) {
                *error = db->failure;
                return -EIO;
        }

        *ret = TAKE_PTR(db);
        return 0;
}

Database *database_free(Database *db) {
        if (!db)
                return NULL;

        for (size_t i = 0; i < db->n_statements; i++)
                sqlite3_finalize(db->statements[i].prepared);
        free(db->statements);
        sqlite3_close(db->handle);
        return mfree(db);
}
