#pragma once

#include <sqlite3.h>

#include "base/bytes.h"
#include "base/error.h"

/* One SQLite connection. The first write opens a transaction, and the first failure sticks to it, so callers
 * check once, at database_commit(). */
typedef struct Database Database;

typedef struct Value {
        int type;
        int64_t integer;
        double real;
        Bytes bytes;
} Value;

#define DB_INT(n) ((Value) { SQLITE_INTEGER, .integer = (int64_t) (n) })
#define DB_REAL(x) ((Value) { SQLITE_FLOAT, .real = (x) })
#define DB_TEXT(s) ((Value) { SQLITE_TEXT, .bytes = bytes_from_string(strempty(s)) })
#define DB_BLOB(b) ((Value) { SQLITE_BLOB, .bytes = (b) })

/* @migrations is NULL-terminated; entry N takes the schema from version N to N + 1. A damaged or newer
 * database is refused as ERROR_INVALID_ARGUMENT and left as it is. Short of a migration, nothing is written
 * before the first database_commit(), so check the rows before that. */
int database_open(const char *path, const char *const *migrations, Database **ret, Error *error);
Database *database_free(Database *db);
DEFINE_CLEANUP(Database *, database_free)

/* Calls @callback whenever a transaction opens, and again if it comes to hold megabytes. */
void database_on_dirty(Database *db, void (*callback)(bool is_bulky, void *userdata), void *userdata);
/* Calls @callback from inside whichever call finds damage or an I/O error. A failed read looks like no rows,
 * so a daemon ends there and then. Otherwise every later read is empty, and every commit fails. */
void database_on_failure(Database *db, void (*callback)(const Error *error));
/* For rows that make no sense. @how completes "FILE is damaged: ". */
void database_set_damaged(Database *db, const char *how);

/* @sql must be a literal: its address finds the prepared statement. Returns the number of rows changed. */
int database_write(Database *db, const char *sql, const Value *values);
#define DB_WRITE(db, sql, ...) database_write(db, sql, (const Value[]) { __VA_OPT__(__VA_ARGS__, ){} })

/* Returns once the transaction is synced. After ERROR_STORAGE_FULL it has been rolled back and the database
 * is usable; after any other failure, what is on the disk is unknown and the process must start over. */
int database_commit(Database *db, Error *error);
void database_rollback(Database *db);
sqlite3 *database_handle(const Database *db);
bool database_is_dirty(const Database *db);

typedef struct Row {
        Database *db;
        sqlite3_stmt *statement;
} Row;

Row database_query(Database *db, const char *sql, const Value *values);
bool row_next(Row *row);
void row_done(Row *row);

/* The loop sees the open transaction, and may be left early. */
#define DB_FOREACH(row, db, sql, ...)                                                                    \
        for (_cleanup_(row_done)                                                                         \
                     Row row = database_query(db, sql, (const Value[]) { __VA_OPT__(__VA_ARGS__, ){} }); \
             row_next(&(row));)

/* Text and bytes are valid until the next row. */
uint64_t row_int(Row *row, int column);
/* Anything above @max is damage, and gives 0. */
uint64_t row_int_up_to(Row *row, int column, uint64_t max);
double row_real(Row *row, int column);
const char *row_text(Row *row, int column);
Bytes row_bytes(Row *row, int column);
