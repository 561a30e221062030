#include "hub/store.h"

#define USAGE_COLUMNS "tokens INTEGER NOT NULL, cost_usd REAL NOT NULL, cost_unreported INTEGER NOT NULL"

/* clang-format off */
static const char *const migrations[] = {
        "CREATE TABLE hubs ("
        "  id TEXT PRIMARY KEY, last_seq INTEGER NOT NULL, session_id TEXT NOT NULL, epoch INTEGER NOT NULL,"
        USAGE_COLUMNS ","
        "  session_process TEXT NOT NULL, max_tokens INTEGER NOT NULL, max_usd REAL NOT NULL"
        ") STRICT, WITHOUT ROWID;"

        "CREATE TABLE nodes ("
        "  name TEXT PRIMARY KEY, key BLOB NOT NULL, offer BLOB NOT NULL, is_away INTEGER NOT NULL,"
        "  is_lost INTEGER NOT NULL"
        ") STRICT;"

        "CREATE TABLE archived (node TEXT, agent_id TEXT, PRIMARY KEY (node, agent_id)) STRICT, WITHOUT ROWID;"

        "CREATE TABLE agents ("
        "  id TEXT PRIMARY KEY, hub_id TEXT NOT NULL, constraints TEXT NOT NULL, summary TEXT NOT NULL"
        ") STRICT;"

        "CREATE TABLE turns ("
        "  id TEXT PRIMARY KEY, agent_id TEXT NOT NULL, number INTEGER NOT NULL, created INTEGER NOT NULL,"
        "  state INTEGER NOT NULL, attempt INTEGER NOT NULL, node TEXT NOT NULL, ledger_id TEXT NOT NULL,"
        "  is_owed INTEGER NOT NULL, last_event INTEGER NOT NULL, answer_size INTEGER NOT NULL,"
        "  log_size INTEGER NOT NULL, last_activity INTEGER NOT NULL, activity TEXT NOT NULL,"
        "  stop_reason TEXT NOT NULL, stop_message TEXT NOT NULL,"
        USAGE_COLUMNS ","
        "  patch_size INTEGER NOT NULL, bundle_size INTEGER NOT NULL"
        ") STRICT, WITHOUT ROWID;"

        "CREATE TABLE completions ("
        "  turn_id TEXT, is_superseded INTEGER, seq INTEGER NOT NULL, state INTEGER NOT NULL,"
        "  reason TEXT NOT NULL, error TEXT NOT NULL, answer_size INTEGER NOT NULL,"
        "  was_leased INTEGER NOT NULL, is_consumed INTEGER NOT NULL,"
        USAGE_COLUMNS ","
        "  shows_result INTEGER NOT NULL, has_patch INTEGER NOT NULL, is_pushed INTEGER NOT NULL,"
        "  base TEXT NOT NULL, commit_id TEXT NOT NULL, patch_hash BLOB NOT NULL, bundle_hash BLOB NOT NULL,"
        "  is_collected INTEGER NOT NULL, PRIMARY KEY (turn_id, is_superseded)"
        ") STRICT, WITHOUT ROWID;"

        /* A turn's prompt (part -1) and other parts, in pieces. Each row knows where its piece ends. */
        "CREATE TABLE pieces ("
        "  turn_id TEXT NOT NULL, part INTEGER NOT NULL, end_offset INTEGER NOT NULL, data BLOB NOT NULL,"
        "  PRIMARY KEY (turn_id, part, end_offset)"
        ") STRICT;"

        "CREATE TABLE requests ("
        "  hub_id TEXT, id TEXT, agent_id TEXT NOT NULL, digest BLOB NOT NULL, created INTEGER NOT NULL,"
        "  turn INTEGER NOT NULL, is_steer INTEGER NOT NULL, PRIMARY KEY (hub_id, id)"
        ") STRICT;"

        "CREATE TABLE messages (id TEXT PRIMARY KEY, turn_id TEXT NOT NULL, text BLOB NOT NULL) STRICT;"

        /* See bundles.c. An upload gets its position once it is whole. */
        "CREATE TABLE bundles ("
        "  id INTEGER PRIMARY KEY, local_id TEXT NOT NULL, tip TEXT NOT NULL, uploader TEXT NOT NULL,"
        "  size INTEGER NOT NULL, position INTEGER, used INTEGER NOT NULL"
        ") STRICT;"
        "CREATE INDEX bundles_by_repository ON bundles (local_id, position);"
        "CREATE TABLE bundle_pieces ("
        "  bundle INTEGER NOT NULL REFERENCES bundles ON DELETE CASCADE, start INTEGER NOT NULL,"
        "  data BLOB NOT NULL, PRIMARY KEY (bundle, start)"
        ") STRICT;"

        /* See invitations.c. */
        "CREATE TABLE invitations ("
        "  name TEXT PRIMARY KEY, role TEXT NOT NULL, ticket_hash BLOB NOT NULL, secret BLOB NOT NULL,"
        "  expires INTEGER NOT NULL, key BLOB"
        ") STRICT;"
        "CREATE TABLE relay_revocations (name TEXT PRIMARY KEY) STRICT",

        /* See doubt.c. */
        "ALTER TABLE nodes ADD ledger_id TEXT NOT NULL DEFAULT '';"
        "ALTER TABLE turns ADD is_suspect INTEGER NOT NULL DEFAULT 0;"
        "CREATE TABLE stamps (stamp TEXT NOT NULL, next_stamp TEXT NOT NULL) STRICT;"
        "INSERT INTO stamps VALUES ('', '')",

        "CREATE TABLE archived_suspects (turn_id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID",

        /* See invitations.c and forget.c. */
        "CREATE TABLE shared_invitations ("
        "  prefix TEXT NOT NULL, role TEXT NOT NULL, ticket_hash BLOB PRIMARY KEY, secret BLOB NOT NULL,"
        "  expires INTEGER NOT NULL, uses INTEGER NOT NULL, used INTEGER NOT NULL"
        ") STRICT;"
        "ALTER TABLE nodes ADD gone_since INTEGER NOT NULL DEFAULT 0;"
        "UPDATE nodes SET gone_since = unixepoch() * 1000000 WHERE is_lost",

        /* See event-store.c. */
        "CREATE TABLE events ("
        "  hub_id TEXT, seq INTEGER, kind INTEGER NOT NULL, source TEXT NOT NULL, type TEXT NOT NULL,"
        "  time INTEGER NOT NULL, number INTEGER NOT NULL, dropped INTEGER NOT NULL, reason TEXT NOT NULL,"
        "  error TEXT NOT NULL, was_leased INTEGER NOT NULL, is_consumed INTEGER NOT NULL, text BLOB NOT NULL,"
        "  PRIMARY KEY (hub_id, seq)"
        ") STRICT;"
        "CREATE TABLE schedules ("
        "  hub_id TEXT, name TEXT, next INTEGER NOT NULL, runs INTEGER NOT NULL, missed INTEGER NOT NULL,"
        "  last_seq INTEGER NOT NULL, last_agent_id TEXT NOT NULL, is_restored INTEGER NOT NULL,"
        "  definition TEXT NOT NULL, PRIMARY KEY (hub_id, name)"
        ") STRICT;"
        "CREATE TABLE hooks ("
        "  id TEXT PRIMARY KEY, url TEXT NOT NULL, is_registered INTEGER NOT NULL, is_restored INTEGER NOT NULL,"
        "  cursor INTEGER NOT NULL, runs INTEGER NOT NULL, unmatched INTEGER NOT NULL, dropped INTEGER NOT NULL,"
        "  last_agent_id TEXT NOT NULL, hub_id TEXT NOT NULL, name TEXT NOT NULL, definition TEXT NOT NULL"
        ") STRICT",

        /* See script-keys.c. */
        "CREATE TABLE script_keys ("
        "  key_hash BLOB PRIMARY KEY, name TEXT NOT NULL, created INTEGER NOT NULL, is_revoked INTEGER NOT NULL"
        ") STRICT",

        /* See monitor-store.c. */
        "CREATE TABLE monitors ("
        "  turn_id TEXT PRIMARY KEY, hub_id TEXT NOT NULL, name TEXT NOT NULL, agent_id TEXT NOT NULL,"
        "  definition TEXT NOT NULL, node TEXT NOT NULL, ledger_id TEXT NOT NULL, created INTEGER NOT NULL,"
        "  state INTEGER NOT NULL, last_event INTEGER NOT NULL, last_line INTEGER NOT NULL,"
        "  last_posted INTEGER NOT NULL, dropped INTEGER NOT NULL, reason TEXT NOT NULL"
        ") STRICT",

        "CREATE TABLE petitions ("
        "  id TEXT PRIMARY KEY, shown TEXT NOT NULL, is_open INTEGER NOT NULL, verdict TEXT NOT NULL, comment TEXT NOT NULL"
        ") STRICT",

        /* A piece of the log with this has no data of its own, but that of the answer's piece which ends there. */
        "ALTER TABLE pieces ADD answer_end INTEGER",
        NULL,
};
/* clang-format on */

int store_open(const char *directory, Database **ret, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/hub.db", directory);

        return database_open(path, migrations, ret, error);
}
