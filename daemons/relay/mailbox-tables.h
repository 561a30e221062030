#pragma once

#include "base/database.h"
#include "relay/mailbox.h"

/* Keeps Mailboxes in SQLite. Rows are found only by seq, so a commit of many envelopes writes to the end of
 * one tree, whichever mailboxes they are for. It reads the account and name columns of the table machines.
 */
typedef struct MailboxTables {
        Database *db;
        Mailboxes mailboxes;
        /* Rows that are dead but still there, and the size of their payloads. */
        Buffer garbage;
        size_t garbage_size;
        /* The table last_seq still marks this as a backup. */
        bool is_restored;
} MailboxTables;

/* Each is one migration. Never edit them. */
#define MAILBOX_SCHEMA                                                                                    \
        "CREATE TABLE mailboxes ("                                                                        \
        "  id INTEGER PRIMARY KEY, account TEXT NOT NULL, name TEXT NOT NULL, acked INTEGER NOT NULL) "   \
        "STRICT;"                                                                                         \
        "CREATE TABLE hooks ("                                                                            \
        "  mailbox INTEGER PRIMARY KEY, machine TEXT NOT NULL, kind INTEGER NOT NULL, verifier BLOB NOT " \
        "NULL,"                                                                                           \
        "  created INTEGER NOT NULL, untold INTEGER NOT NULL, accepted INTEGER NOT NULL,"                 \
        "  duplicates INTEGER NOT NULL, rate_limited INTEGER NOT NULL, mailbox_full INTEGER NOT NULL,"    \
        "  too_large INTEGER NOT NULL, unauthenticated INTEGER NOT NULL) STRICT;"                         \
        "CREATE TABLE envelopes ("                                                                        \
        "  seq INTEGER PRIMARY KEY, mailbox INTEGER NOT NULL, received INTEGER NOT NULL,"                 \
        "  expires INTEGER NOT NULL, sender TEXT NOT NULL, dropped_before INTEGER NOT NULL,"              \
        "  content_type TEXT NOT NULL, event TEXT NOT NULL, delivery_id TEXT NOT NULL,"                   \
        "  payload BLOB NOT NULL) STRICT;"                                                                \
        "CREATE TABLE deliveries (seq INTEGER PRIMARY KEY, count INTEGER NOT NULL) STRICT;"               \
        "CREATE TABLE receipts ("                                                                         \
        "  seq INTEGER PRIMARY KEY, mailbox INTEGER NOT NULL, expires INTEGER NOT NULL,"                  \
        "  marks BLOB NOT NULL) STRICT;"                                                                  \
        "CREATE TABLE last_seq (seq INTEGER NOT NULL, is_backup INTEGER NOT NULL) STRICT;"                \
        "INSERT INTO last_seq VALUES (0, 0)"

#define MAILBOX_EXPIRY_SCHEMA "ALTER TABLE hooks ADD COLUMN expired INTEGER NOT NULL DEFAULT 0"

/* To be run on a backup. */
#define MAILBOX_LAST_WORDS "UPDATE last_seq SET is_backup = 1"

/* Takes a zeroed struct, or one that is loaded. It writes nothing. */
void mailbox_tables_load(MailboxTables *tables, Database *db, usec_t now);
void mailbox_tables_done(MailboxTables *tables);

typedef enum Collection {
        COLLECT_NONE,
        /* The oldest dead rows, once there are many. Several mailboxes share a page, and by then all its
         * rows are dead, so it is written once rather than for each acknowledgement. */
        COLLECT_EXCESS,
        COLLECT_ALL,
} Collection;

/* database_commit(). After a failure all is loaded anew. */
int mailbox_tables_commit(MailboxTables *tables, Collection collection, usec_t now, Error *error);
/* For a full disk: deletes the dead rows in commits so small that the log has room for them. Returns whether
 * it has deleted any. */
bool mailbox_tables_free_space(MailboxTables *tables, usec_t now);
