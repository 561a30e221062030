#include "base/database.h"
#include "base/metrics.h"

/* The database grows by this much at a time, and its log starts with as much. */
#define CHUNK_SIZE (256 * KIB)
#define CHECKPOINT_FRAMES 1000
/* With its pages' overhead, this much is due for a checkpoint, and fits the log that the last one left. */
#define BULK_SIZE (4 * MIB)

typedef struct Statement {
        const char *sql;
        sqlite3_stmt *prepared;
} Statement;

struct Database {
        sqlite3 *handle;
        Statement *statements;
        size_t n_statements;

        bool in_transaction;
        size_t transaction_size;
        Error failure;

        uint64_t page_size, n_pages_reserved;
        int n_frames;
        /* What an earlier process left in the log has been synced. */
        bool is_recovered;
        /* The disk has been full, and the file has not grown since. */
        bool is_tight;

        void (*on_dirty)(bool is_bulky, void *userdata);
        void *userdata;
        void (*on_failure)(const Error *error);
};

static const char *path_of(Database *db) {
        return strempty(sqlite3_db_filename(db->handle, "main"));
}

static bool is_broken(const Database *db) {
        return db->failure.code != ERROR_NONE && db->failure.code != ERROR_STORAGE_FULL;
}

static void write_back_on_close(Database *db, bool enable) {
        (void) sqlite3_db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !enable, NULL);
}

static void give_up(Database *db) {
        write_back_on_close(db, false);
        if (db->on_failure)
                db->on_failure(&db->failure);
}

void database_set_damaged(Database *db, const char *how) {
        if (is_broken(db))
                return;

        (void) error_set(&db->failure, ERROR_INVALID_ARGUMENT,
                         "%s is damaged: %.200s. It has been left as it is. Move it and its -wal file away, "
                         "then restore a backup or start without one.",
                         path_of(db), how);
        give_up(db);
}

/* Call it right after the failure: SQLite has no code for a quota. */
static bool means_full(int result) {
        return result == SQLITE_FULL || (result == SQLITE_IOERR_WRITE && errno == EDQUOT);
}

static bool check(Database *db, int result) {
        if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
                return true;
        if (is_broken(db))
                return false;

        int kind = result & 0xff;

        if (means_full(result))
                (void) error_set(&db->failure, ERROR_STORAGE_FULL,
                                 "The disk that holds %s is full. Free some space and try again.",
                                 path_of(db));
        /* The last is what a statement of ours gives when a table or column is missing. */
        else if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB || kind == SQLITE_ERROR)
                database_set_damaged(db, sqlite3_errmsg(db->handle));
        else {
                bool is_sync = result == SQLITE_IOERR_FSYNC || result == SQLITE_IOERR_DIR_FSYNC;

                (void) error_set(
                        &db->failure, ERROR_INTERNAL,
                        "Cannot %s %s: %s. The last change may or may not be stored. Check the disk "
                        "and the kernel's log.",
                        is_sync ? "sync" : "use", path_of(db), sqlite3_errmsg(db->handle));
                give_up(db);
        }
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
        db->statements[db->n_statements++] = (Statement) { sql, prepared };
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
        sqlite3_stmt *statement = is_broken(db) ? NULL : prepare(db, sql);

        for (int i = 0; statement && values[i].type != 0; i++)
                if (!check(db, bind_value(statement, i + 1, &values[i])))
                        statement = NULL;
        return (Row) { db, statement };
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

uint64_t row_int_up_to(Row *row, int column, uint64_t max) {
        if (row_int(row, column) <= max)
                return row_int(row, column);

        _cleanup_free_ char *how =
                xasprintf("a row's %s is out of range", sqlite3_column_name(row->statement, column));

        database_set_damaged(row->db, how);
        return 0;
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
                db->transaction_size = 0;
                run(db, "BEGIN IMMEDIATE", &(Value) {});
                if (db->on_dirty)
                        db->on_dirty(false, db->userdata);
        }

        bool was_bulky = db->transaction_size >= BULK_SIZE;

        for (const Value *v = values; v->type != 0; v++)
                db->transaction_size += v->type == SQLITE_BLOB ? v->bytes.size : 0;
        if (!was_bulky && db->transaction_size >= BULK_SIZE && db->on_dirty)
                db->on_dirty(true, db->userdata);

        /* SQLite may have rolled back by itself, and then this write would be committed alone. */
        if (db->failure.code != ERROR_NONE)
                return 0;

        run(db, sql, values);
        return db->failure.code == ERROR_NONE ? sqlite3_changes(db->handle) : 0;
}

sqlite3 *database_handle(const Database *db) {
        return db->handle;
}

bool database_is_dirty(const Database *db) {
        return db->in_transaction;
}

void database_rollback(Database *db) {
        (void) sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
        db->in_transaction = false;
        if (!is_broken(db))
                db->failure.code = ERROR_NONE;
}

static uint64_t query_int(Database *db, const char *sql) {
        DB_FOREACH(row, db, sql)
                return row_int(&row, 0);
        return 0;
}

/* @which is SQLITE_FCNTL_FILE_POINTER or SQLITE_FCNTL_JOURNAL_POINTER. A database in memory has neither. */
static sqlite3_file *file_of(Database *db, int which) {
        sqlite3_file *file = NULL;

        (void) sqlite3_file_control(db->handle, "main", which, (void *) &file);
        return file && file->pMethods ? file : NULL;
}

static bool allocate(sqlite3_file *file, uint64_t size) {
        if (!file)
                return true;

        (void) file->pMethods->xFileControl(file, SQLITE_FCNTL_CHUNK_SIZE, &(int) { CHUNK_SIZE });
        int result = file->pMethods->xFileControl(file, SQLITE_FCNTL_SIZE_HINT,
                                                  &(sqlite3_int64) { (sqlite3_int64) size });
        return result == SQLITE_OK || result == SQLITE_NOTFOUND;
}

static uint64_t whole_chunks(const Database *db, uint64_t n_pages) {
        uint64_t per_chunk = CHUNK_SIZE / db->page_size;

        return (n_pages + per_chunk - 1) / per_chunk * per_chunk;
}

/* A commit goes to the log, and the file would grow only at the checkpoint. If that found no room, the log
 * could never be used again, and not even a deletion could be stored. So the room is taken first. */
static bool reserve_pages(Database *db) {
        uint64_t n_pages = query_int(db, "PRAGMA page_count");

        if (n_pages > db->n_pages_reserved) {
                if (!allocate(file_of(db, SQLITE_FCNTL_FILE_POINTER), n_pages * db->page_size))
                        return check(db, SQLITE_FULL);
                db->n_pages_reserved = whole_chunks(db, n_pages);
                db->is_tight = false;
        }
        return db->failure.code == ERROR_NONE;
}

static int on_logged(void *userdata, sqlite3 *handle, const char *name, int n_frames) {
        ((Database *) userdata)->n_frames = n_frames;
        return SQLITE_OK;
}

/* SQLite's own checkpoints ignore a failed sync. */
static void checkpoint(Database *db) {
        /* It also cuts the file to size, in whole chunks once allocate() has said so. */
        (void) allocate(file_of(db, SQLITE_FCNTL_FILE_POINTER), 0);

        int result = sqlite3_wal_checkpoint_v2(db->handle, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);

        /* In both cases the log still holds everything. */
        if (means_full(result) || (result & 0xff) == SQLITE_LOCKED || check(db, result))
                db->n_frames = 0;
}

/* After a failed sync the kernel takes those pages for clean, and no later sync would write them. */
static void rewrite_log(Database *db) {
        sqlite3_file *log = file_of(db, SQLITE_FCNTL_JOURNAL_POINTER);
        uint8_t chunk[64 * KIB];
        sqlite3_int64 size = 0;
        int result = log ? log->pMethods->xFileSize(log, &size) : SQLITE_OK;

        for (sqlite3_int64 offset = 0; offset < size && result == SQLITE_OK; offset += sizeof(chunk)) {
                int n = (int) MIN(size - offset, (sqlite3_int64) sizeof(chunk));

                result = log->pMethods->xRead(log, chunk, n, offset) ?:
                                 log->pMethods->xWrite(log, chunk, n, offset);
        }
        if (!means_full(result))
                (void) check(db, result);
}

/* A process that died before its sync, or of a failed one, leaves commits that can be read but are not on
 * the disk. They are written again before anything is said that rests on them. */
static void recover(Database *db) {
        rewrite_log(db);
        if (!is_broken(db))
                checkpoint(db);
        if (is_broken(db))
                return;

        (void) allocate(file_of(db, SQLITE_FCNTL_JOURNAL_POINTER), CHUNK_SIZE);
        write_back_on_close(db, true);
        db->is_recovered = true;
}

int database_commit(Database *db, Error *error) {
        if (EXCHANGE(db->in_transaction, false) && db->failure.code == ERROR_NONE && reserve_pages(db)) {
                usec_t started = clock_now(CLOCK_MONOTONIC);

                run(db, "COMMIT", &(Value) {});
                histogram_add(&commit_durations, clock_now(CLOCK_MONOTONIC) - started);
        }

        bool is_full = db->failure.code == ERROR_STORAGE_FULL;
        if (db->failure.code != ERROR_NONE) {
                n_failed_commits++;
                *error = db->failure;
                database_rollback(db);
        }
        if (is_full) {
                /* The checkpoint gives back what was taken for this transaction. */
                uint64_t n_kept = whole_chunks(db, query_int(db, "PRAGMA page_count"));

                db->n_pages_reserved = MIN(db->n_pages_reserved, n_kept);
                db->is_tight = true;
        }

        /* After a checkpoint the log starts over in the space that it has. */
        if (!is_broken(db) && !db->is_recovered)
                recover(db);
        else if (!is_broken(db) && (is_full || db->n_frames >= (db->is_tight ? 1 : CHECKPOINT_FRAMES)))
                checkpoint(db);

        if (!is_broken(db))
                return is_full ? -ENOSPC : 0;
        *error = db->failure;
        return -EIO;
}

void database_on_dirty(Database *db, void (*callback)(bool is_bulky, void *userdata), void *userdata) {
        db->on_dirty = callback;
        db->userdata = userdata;
}

void database_on_failure(Database *db, void (*callback)(const Error *error)) {
        db->on_failure = callback;
}

static bool migrate(Database *db, const char *const *migrations, size_t version) {
        for (; migrations[version]; version++) {
                _cleanup_free_ char *sql = xasprintf("BEGIN IMMEDIATE; %s; PRAGMA user_version = %zu",
                                                     migrations[version], version + 1);
                if (!execute(db, sql) || !reserve_pages(db) || !execute(db, "COMMIT"))
                        return false;
        }
        return true;
}

static bool has_content(const char *path, size_t length, const char *suffix) {
        _cleanup_free_ char *other = xasprintf("%.*s%s", (int) length, path, suffix);
        sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
        int exists = 0;

        return vfs->xAccess(vfs, other, SQLITE_ACCESS_EXISTS, &exists) == SQLITE_OK && exists;
}

/* To SQLite an empty file is a new database, and it deletes the log beside one. A daemon writes its keys
 * only once it has a database, so they too show that there was one. */
static bool has_been_emptied(Database *db, const char *path) {
        sqlite3_file *file = file_of(db, SQLITE_FCNTL_FILE_POINTER);
        size_t directory = strlen(path) - strlen(basename(path));
        sqlite3_int64 size;

        return file && check(db, file->pMethods->xFileSize(file, &size)) && size == 0 &&
               (has_content(path, strlen(path), "-wal") || has_content(path, directory, "identity") ||
                has_content(path, directory, "tls.key"));
}

static int open_file(Database *db, const char *path, Error *error) {
        int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE;
        bool is_new = sqlite3_open_v2(path, &db->handle, flags, NULL) != SQLITE_OK;

        if (is_new) {
                sqlite3_close(TAKE_PTR(db->handle));
                if (!has_content(path, strlen(path), "") && has_content(path, strlen(path), "-wal"))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "%s is missing, but its -wal file is there. Put it back, or move "
                                         "that away too.",
                                         path);
        }
        if ((is_new && sqlite3_open_v2(path, &db->handle, flags | SQLITE_OPEN_CREATE, NULL) != SQLITE_OK) ||
            sqlite3_db_readonly(db->handle, "main") != 0)
                return error_set(
                        error, ERROR_INTERNAL,
                        "Cannot open %s for writing. Check its owner, and that its disk is writable "
                        "and has free space and inodes.",
                        path);

        write_back_on_close(db, false);
        /* An empty log stays, so that the next start needs no inode. */
        (void) sqlite3_file_control(db->handle, "main", SQLITE_FCNTL_PERSIST_WAL, &(int) { 1 });
        if (!is_new && has_been_emptied(db, path))
                database_set_damaged(db, "it is empty");
        return 0;
}

/* Writes nothing, and gives the version. */
static size_t inspect(Database *db, size_t newest) {
        /* With an exclusive lock there is no shared-memory index, and no locking per transaction. */
        if (is_broken(db) || !execute(db, "PRAGMA locking_mode = EXCLUSIVE"))
                return 0;

        size_t version = query_int(db, "PRAGMA user_version");
        if (version > INT32_MAX)
                database_set_damaged(db, "its version is negative");
        else if (version > newest)
                (void) error_set(&db->failure, ERROR_INVALID_ARGUMENT,
                                 "%s is from a newer nfltr (format %zu; this one knows %zu). Upgrade nfltr.",
                                 path_of(db), version, newest);

        if (version > 0)
                DB_FOREACH(row, db, "PRAGMA quick_check(1)")
                        if (!streq(row_text(&row, 0), "ok"))
                                database_set_damaged(db, row_text(&row, 0));

        db->page_size = query_int(db, "PRAGMA page_size");
        /* So that a file that need not grow opens on a full disk. */
        db->n_pages_reserved = query_int(db, "PRAGMA page_count");
        return version;
}

int database_open(const char *path, const char *const *migrations, Database **ret, Error *error) {
        _cleanup_(database_freep) Database *db = new0(Database, 1);

        /* Counting takes a lock for each allocation. Once SQLite is in use, this does nothing. */
        (void) sqlite3_config(SQLITE_CONFIG_MEMSTATUS, false);

        int r = open_file(db, path, error);
        if (r < 0)
                return r;

        size_t version = inspect(db, strv_length((char *const *) migrations));

        (void) sqlite3_wal_hook(db->handle, on_logged, db);
        if (db->failure.code != ERROR_NONE ||
            !execute(db, "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;"
                         "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608") ||
            !migrate(db, migrations, version)) {
                *error = db->failure;
                return error->code == ERROR_STORAGE_FULL ? -ENOSPC : -EIO;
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
