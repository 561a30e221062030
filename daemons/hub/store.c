#include "hub/event-store.h"
#include "hub/monitor-store.h"

/* A request id is kept this long, and as long as its agent. The newest stay whatever the clock says. */
#define REQUEST_RETENTION (7 * USEC_PER_DAY)
#define REQUESTS_KEPT 10000
#define REQUESTS_PER_STEP 8

#define USAGE_COLUMNS "tokens INTEGER NOT NULL, cost_usd REAL NOT NULL, cost_unreported INTEGER NOT NULL"
#define USAGE_VALUES(u) DB_INT((u).tokens), DB_REAL((u).cost_usd), DB_INT((u).cost_unreported)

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

#define PART_PROMPT (-1)
#define PART_INPUT (-2)

int store_open(const char *directory, Database **ret, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/hub.db", directory);

        return database_open(path, migrations, ret, error);
}

Key row_key(Row *row, int column) {
        Key key = {};

        (void) PROTO_COPY(key.bytes, proto_field(row_bytes(row, column)));
        return key;
}

Json *row_json(Row *row, int column) {
        Json *json = NULL;

        (void) json_parse(row_bytes(row, column), &json, &(Error) {});
        return json;
}

Node *row_node(Row *row, int column, Model *model) {
        Node *node = model_ensure_node(model, row_text(row, column));

        /* One that has no row of its own has been revoked, and nobody need wait for it. */
        node->is_lost |= !node->offer;
        return node;
}

static void save_stamps(void *db, const Model *model) {
        DB_WRITE(db, "UPDATE stamps SET stamp = ?, next_stamp = ?", DB_TEXT(model->stamp),
                 DB_TEXT(model->next_stamp));
}

static void save_hub(void *db, const Hub *hub) {
        DB_WRITE(db, "REPLACE INTO hubs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", DB_TEXT(hub->id),
                 DB_INT(hub->last_seq), DB_TEXT(hub->session_id), DB_INT(hub->epoch),
                 USAGE_VALUES(hub->usage), DB_TEXT(hub->session_process), DB_INT(hub->budget.max_tokens),
                 DB_REAL(hub->budget.max_usd));
}

static void save_node(void *db, const Node *node) {
        _cleanup_buffer_ Buffer offer = {};

        if (!node->offer) {
                DB_WRITE(db, "DELETE FROM nodes WHERE name = ?", DB_TEXT(node->name));
                DB_WRITE(db, "DELETE FROM archived WHERE node = ?", DB_TEXT(node->name));
                return;
        }

        proto_pack(&offer, node->offer);
        DB_WRITE(db,
                 "INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET key = ?2, "
                 "offer = ?3, is_away = ?4, is_lost = ?5, ledger_id = ?6, gone_since = ?7",
                 DB_TEXT(node->name), DB_BLOB(KEY_BYTES(node->key)), DB_BLOB(buffer_bytes(&offer)),
                 DB_INT(node->is_away), DB_INT(node->is_lost), DB_TEXT(node->ledger_id),
                 DB_INT(node->gone_since));
}

static void save_agent(void *db, const Agent *agent) {
        DB_WRITE(db, "INSERT INTO agents VALUES (?, ?, ?, ?)", DB_TEXT(agent->id), DB_TEXT(agent->hub->id),
                 DB_TEXT(json_format(agent->constraints.json)), DB_TEXT(agent->summary));
}

static void save_turn(void *db, const Turn *t) {
        DB_WRITE(db,
                 "REPLACE INTO turns VALUES"
                 "  (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 DB_TEXT(t->id), DB_TEXT(t->agent->id), DB_INT(t->number), DB_INT(t->created),
                 DB_INT(t->state), DB_INT(t->attempt), DB_TEXT(t->node ? t->node->name : ""),
                 DB_TEXT(t->ledger_id), DB_INT(t->is_owed), DB_INT(t->last_event),
                 DB_INT(t->sizes[PART_ANSWER]), DB_INT(t->sizes[PART_LOG]), DB_INT(t->last_activity),
                 DB_TEXT(t->activity), DB_TEXT(error_name(t->stop_reason)), DB_TEXT(t->stop_message),
                 USAGE_VALUES(t->usage), DB_INT(t->sizes[PART_PATCH]), DB_INT(t->sizes[PART_BUNDLE]),
                 DB_INT(t->is_suspect));
}

static void save_completion(void *db, const Completion *c) {
        if (c->event)
                return save_event(db, c);

        DB_WRITE(db,
                 "REPLACE INTO completions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
                 "?)",
                 DB_TEXT(c->turn->id), DB_INT(c->is_superseded), DB_INT(c->seq), DB_INT(c->state),
                 DB_TEXT(error_name(c->reason)), DB_TEXT(c->error), DB_INT(c->answer_size),
                 DB_INT(c->was_leased), DB_INT(c->is_consumed), USAGE_VALUES(c->usage),
                 DB_INT(c->shows_result), DB_INT(c->edits.has_patch), DB_INT(c->edits.is_pushed),
                 DB_TEXT(c->edits.base), DB_TEXT(c->edits.commit), DB_BLOB(KEY_BYTES(c->edits.patch_hash)),
                 DB_BLOB(KEY_BYTES(c->edits.bundle_hash)), DB_INT(c->edits.is_collected));
}

static void save_piece(Database *db, const Turn *turn, int part, uint64_t offset, Bytes data) {
        DB_WRITE(db, "INSERT INTO pieces VALUES (?, ?, ?, ?, NULL)", DB_TEXT(turn->id), DB_INT(part),
                 DB_INT(offset + data.size), DB_BLOB(data));
}

static void read_pieces(Database *db, const Turn *turn, int part, uint64_t offset, size_t size,
                        Buffer *out) {
        DB_FOREACH(
                row, db,
                "SELECT own.end_offset, coalesce(answer.data, own.data) FROM pieces AS own"
                "  LEFT JOIN pieces AS answer"
                "    ON (answer.turn_id, answer.part, answer.end_offset) = (?1, ?4, own.answer_end)"
                "  WHERE own.turn_id = ?1 AND own.part = ?2 AND own.end_offset > ?3 ORDER BY own.end_offset",
                DB_TEXT(turn->id), DB_INT(part), DB_INT(offset), DB_INT(PART_ANSWER)) {
                Bytes piece = row_bytes(&row, 1);

                piece = bytes_head(
                        bytes_skip(piece, piece.size - MIN(piece.size, row_int(&row, 0) - offset)), size);
                buffer_append(out, piece);
                offset += piece.size;
                size -= piece.size;
                if (size == 0)
                        break;
        }
}

static void load_part(void *db, const Turn *turn, Part part, uint64_t offset, size_t size, Buffer *out) {
        if (size > 0 && offset < turn->sizes[part])
                read_pieces(db, turn, part, offset, size, out);
}

static void save_prompt(void *db, const Turn *turn, Bytes prompt) {
        save_piece(db, turn, PART_PROMPT, 0, prompt);
}

static void load_prompt(void *db, const Turn *turn, Buffer *out) {
        read_pieces(db, turn, PART_PROMPT, 0, SIZE_MAX, out);
}

static void save_input(void *db, const Turn *turn, const Worker__Input *input) {
        _cleanup_buffer_ Buffer frame = {};

        frame_pack(&frame, input);
        save_piece(db, turn, PART_INPUT, 0, buffer_bytes(&frame));
}

static Worker__Input *load_input(void *db, const Turn *turn) {
        _cleanup_buffer_ Buffer frame = {};
        Worker__Input *input = NULL;

        read_pieces(db, turn, PART_INPUT, 0, SIZE_MAX, &frame);
        (void) frame_take(&frame, SIZE_MAX, &worker__input__descriptor, &input);
        return input;
}

static void save_part(void *db, const Turn *turn, Part part, Bytes data) {
        save_piece(db, turn, part, turn->sizes[part], data);
}

static void log_answer(void *db, const Turn *turn, size_t size) {
        DB_WRITE(db, "INSERT INTO pieces VALUES (?, ?, ?, x'', ?)", DB_TEXT(turn->id), DB_INT(PART_LOG),
                 DB_INT(turn->sizes[PART_LOG] + size), DB_INT(turn->sizes[PART_ANSWER]));
}

static void delete_edits(void *db, const Turn *turn) {
        DB_WRITE(db, "DELETE FROM pieces WHERE turn_id = ? AND part IN (?, ?)", DB_TEXT(turn->id),
                 DB_INT(PART_PATCH), DB_INT(PART_BUNDLE));
}

static void save_message(void *db, const Turn *turn, const char *id, Bytes text) {
        DB_WRITE(db, "INSERT INTO messages VALUES (?, ?, ?)", DB_TEXT(id), DB_TEXT(turn->id), DB_BLOB(text));
}

static void delete_message(void *db, const char *id) {
        DB_WRITE(db, "DELETE FROM messages WHERE id = ?", DB_TEXT(id));
}

static void load_message(void *db, const char *id, Buffer *out) {
        DB_FOREACH(row, db, "SELECT text FROM messages WHERE id = ?", DB_TEXT(id))
                buffer_append(out, row_bytes(&row, 0));
}

static char **load_tips(void *db, const char *local_id) {
        char **tips = NULL;

        DB_FOREACH(row, db,
                   "SELECT tip FROM bundles WHERE local_id = ? AND position NOT NULL ORDER BY position",
                   DB_TEXT(local_id))
                strv_add(&tips, row_text(&row, 0));
        return tips;
}

static void load_bundle_piece(void *db, const char *local_id, const char *tip, uint64_t offset,
                              Buffer *out) {
        DB_FOREACH(row, db,
                   "SELECT data FROM bundles JOIN bundle_pieces ON bundle = id"
                   "  WHERE local_id = ? AND position NOT NULL AND tip = ? AND start = ?",
                   DB_TEXT(local_id), DB_TEXT(tip), DB_INT(offset))
                buffer_append(out, row_bytes(&row, 0));
}

static void save_request(void *db, const Hub *hub, const char *id, const PastRequest *request, usec_t now) {
        DB_WRITE(db, "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)", DB_TEXT(hub->id), DB_TEXT(id),
                 DB_TEXT(request->agent_id), DB_BLOB(KEY_BYTES(request->digest)), DB_INT(now),
                 DB_INT(request->turn), DB_INT(request->is_steer));
}

static bool load_request(void *db, const Hub *hub, const char *id, PastRequest *ret) {
        DB_FOREACH(row, db,
                   "SELECT agent_id, digest, turn, is_steer FROM requests WHERE hub_id = ? AND id = ?",
                   DB_TEXT(hub->id), DB_TEXT(id)) {
                STRING_COPY(ret->agent_id, row_text(&row, 0));
                ret->digest = row_key(&row, 1);
                ret->turn = row_int(&row, 2);
                ret->is_steer = row_int(&row, 3);
                return true;
        }
        return false;
}

static void save_archived(void *db, const Node *node, const char *agent_id, bool is_pending) {
        DB_WRITE(db,
                 is_pending ? "REPLACE INTO archived VALUES (?, ?)" :
                              "DELETE FROM archived WHERE node = ? AND agent_id = ?",
                 DB_TEXT(node->name), DB_TEXT(agent_id));
}

static void delete_agent(void *db, const Agent *agent) {
        const Turn *turn;

        TAILQ_FOREACH(turn, &agent->turns, link) {
                if (turn->is_suspect)
                        DB_WRITE(db, "REPLACE INTO archived_suspects VALUES (?)", DB_TEXT(turn->id));
                DB_WRITE(db, "DELETE FROM pieces WHERE turn_id = ?", DB_TEXT(turn->id));
                DB_WRITE(db, "DELETE FROM completions WHERE turn_id = ?", DB_TEXT(turn->id));
                DB_WRITE(db, "DELETE FROM turns WHERE id = ?", DB_TEXT(turn->id));
        }
        DB_WRITE(db, "DELETE FROM agents WHERE id = ?", DB_TEXT(agent->id));
}

/* It goes round the old ones, since those of agents that are kept may stay among them for ever. */
static void expire_requests(void *db, usec_t now, uint64_t *cursor) {
        uint64_t first = *cursor + 1, last = 0;

        DB_FOREACH(
                row, db,
                "SELECT rowid, created FROM requests"
                "  WHERE rowid BETWEEN ? AND (SELECT max(rowid) FROM requests) - ? ORDER BY rowid LIMIT ?",
                DB_INT(first), DB_INT(REQUESTS_KEPT), DB_INT(REQUESTS_PER_STEP)) {
                if (row_int(&row, 1) + REQUEST_RETENTION < now)
                        last = row_int(&row, 0);
        }

        *cursor = last;
        if (last > 0)
                DB_WRITE(db,
                         "DELETE FROM requests WHERE rowid BETWEEN ? AND ? AND created < ?"
                         "  AND NOT EXISTS (SELECT 1 FROM agents WHERE id = agent_id)",
                         DB_INT(first), DB_INT(last), DB_INT(now - REQUEST_RETENTION));
}

static bool is_archived_suspect(void *db, const char *turn_id) {
        DB_FOREACH(row, db, "SELECT 1 FROM archived_suspects WHERE turn_id = ?", DB_TEXT(turn_id))
                return true;
        return false;
}

const EngineStore store_writes = {
        .save_stamps = save_stamps,
        .save_hub = save_hub,
        .save_node = save_node,
        .save_agent = save_agent,
        .save_turn = save_turn,
        .save_completion = save_completion,
        .add_event = add_event,
        .delete_event = delete_event,
        .save_schedule = save_schedule,
        .delete_schedule = delete_schedule,
        .save_hook = save_hook,
        .delete_hook = delete_hook,
        .save_monitor = save_monitor,
        .delete_monitor = delete_monitor,
        .save_petition = save_petition,
        .delete_petition = delete_petition,
        .save_prompt = save_prompt,
        .save_input = save_input,
        .save_part = save_part,
        .log_answer = log_answer,
        .delete_edits = delete_edits,
        .save_message = save_message,
        .delete_message = delete_message,
        .save_request = save_request,
        .save_archived = save_archived,
        .delete_agent = delete_agent,
        .expire_requests = expire_requests,
        .load_prompt = load_prompt,
        .load_input = load_input,
        .load_part = load_part,
        .load_message = load_message,
        .load_tips = load_tips,
        .load_bundle_piece = load_bundle_piece,
        .load_request = load_request,
        .is_archived_suspect = is_archived_suspect,
};

static Usage row_usage(Row *row, int first) {
        return (Usage) { row_int(row, first), row_real(row, first + 1), row_int(row, first + 2) };
}

static void load_hubs_and_nodes(Database *db, Model *model) {
        DB_FOREACH(row, db, "SELECT * FROM hubs") {
                Hub *hub = model_ensure_hub(model, row_text(&row, 0));

                hub->last_seq = row_int(&row, 1);
                hub->session_id = xstrdup(row_text(&row, 2));
                hub->epoch = row_int(&row, 3);
                hub->usage = row_usage(&row, 4);
                hub->session_process = xstrdup(row_text(&row, 7));
                hub->budget = (Budget) { row_int(&row, 8), row_real(&row, 9) };
        }

        DB_FOREACH(row, db, "SELECT * FROM nodes ORDER BY rowid") {
                Node *node = model_ensure_node(model, row_text(&row, 0));

                node->key = row_key(&row, 1);
                node->offer = proto_unpack(&channel__offer__descriptor, row_bytes(&row, 2));
                node->is_away = row_int(&row, 3);
                node->is_lost = row_int(&row, 4);
                STRING_COPY(node->ledger_id, row_text(&row, 5));
                node->gone_since = row_int(&row, 6);
        }

        DB_FOREACH(row, db, "SELECT * FROM archived")
                strv_add(&model_ensure_node(model, row_text(&row, 0))->archived, row_text(&row, 1));
}

static bool load_agent(Row *row, Model *model) {
        _cleanup_(constraints_done) Constraints constraints = {};
        _cleanup_json_ Json *json = NULL;
        Error error;

        if (json_parse(row_bytes(row, 2), &json, &error) < 0 ||
            constraints_init(&constraints, json, &error) < 0)
                return false;

        model_add_agent(model, model_ensure_hub(model, row_text(row, 1)), row_text(row, 0), &constraints,
                        row_text(row, 3));
        return true;
}

static bool load_turn(Row *row, Model *model) {
        Agent *agent = model_agent(model, row_text(row, 1));
        TurnState state = row_int_up_to(row, 4, TURN_ENDED);

        if (!agent || ((state == TURN_PLACED || state == TURN_RUNNING) && isempty(row_text(row, 6))))
                return false;

        Turn *turn = model_add_turn(model, agent, row_text(row, 0), row_int(row, 2), row_int(row, 3));

        turn_set_state(model, turn, state);
        turn->attempt = row_int(row, 5);
        if (!isempty(row_text(row, 6)))
                turn_set_node(turn, row_node(row, 6, model), row_int(row, 8));
        STRING_COPY(turn->ledger_id, row_text(row, 7));
        turn->last_event = row_int(row, 9);
        turn->sizes[PART_ANSWER] = row_int(row, 10);
        turn->sizes[PART_LOG] = row_int(row, 11);
        turn_set_last_activity(turn, row_int(row, 12));
        turn->activity = xstrdup(row_text(row, 13));
        turn->stop_reason = error_from_name(row_text(row, 14));
        turn->stop_message = turn->stop_reason != ERROR_NONE ? xstrdup(row_text(row, 15)) : NULL;
        turn->usage = row_usage(row, 16);
        turn->sizes[PART_PATCH] = row_int(row, 19);
        turn->sizes[PART_BUNDLE] = row_int(row, 20);
        turn->is_suspect = row_int(row, 21);
        return true;
}

static bool load_message_id(Row *row, Model *model) {
        Turn *turn = model_turn(model, row_text(row, 1));

        if (turn)
                strv_add(&turn->messages, row_text(row, 0));
        return turn;
}

static Edits row_edits(Row *row, int first) {
        Edits edits = { row_int(row, first + 6), row_int(row, first),    row_int(row, first + 1), "", "",
                        row_key(row, first + 4), row_key(row, first + 5) };

        STRING_COPY(edits.base, row_text(row, first + 2));
        STRING_COPY(edits.commit, row_text(row, first + 3));
        return edits;
}

static bool load_completion(Row *row, Model *model) {
        Turn *turn = model_turn(model, row_text(row, 0));

        return turn && model_add_completion(&(Completion) {
                               .turn = turn,
                               .is_superseded = row_int(row, 1),
                               .seq = row_int(row, 2),
                               .state = row_int_up_to(row, 3, WORKER__STATE__STATE_CANCELLED),
                               .reason = error_from_name(row_text(row, 4)),
                               .error = (char *) row_text(row, 5),
                               .answer_size = row_int(row, 6),
                               .was_leased = row_int(row, 7),
                               .is_consumed = row_int(row, 8),
                               .usage = row_usage(row, 9),
                               .shows_result = row_int(row, 12),
                               .edits = row_edits(row, 13),
                       });
}

int store_load(Database *db, Model *model, Error *error) {
        bool is_sound = true;

        DB_FOREACH(row, db, "SELECT * FROM stamps") {
                STRING_COPY(model->stamp, row_text(&row, 0));
                STRING_COPY(model->next_stamp, row_text(&row, 1));
        }
        load_hubs_and_nodes(db, model);
        DB_FOREACH(row, db, "SELECT * FROM agents ORDER BY rowid")
                is_sound &= load_agent(&row, model);
        DB_FOREACH(row, db, "SELECT * FROM turns ORDER BY number, created")
                is_sound &= load_turn(&row, model);
        DB_FOREACH(row, db, "SELECT * FROM completions ORDER BY seq")
                is_sound &= load_completion(&row, model);
        DB_FOREACH(row, db, "SELECT " EVENT_COLUMNS " FROM events ORDER BY seq")
                is_sound &= load_event(&row, model);
        DB_FOREACH(row, db, "SELECT * FROM schedules ORDER BY rowid")
                is_sound &= load_schedule(&row, model);
        DB_FOREACH(row, db, "SELECT * FROM hooks ORDER BY rowid")
                is_sound &= load_hook(&row, model);
        DB_FOREACH(row, db, "SELECT * FROM petitions ORDER BY rowid")
                is_sound &= load_petition(&row, model);
        DB_FOREACH(row, db, "SELECT * FROM monitors ORDER BY rowid")
                is_sound &= load_monitor(&row, model);
        DB_FOREACH(row, db, "SELECT id, turn_id FROM messages ORDER BY rowid")
                is_sound &= load_message_id(&row, model);
        DB_FOREACH(row, db, "SELECT 1 FROM agents WHERE id NOT IN (SELECT agent_id FROM turns)")
                is_sound = false;

        if (!is_sound)
                database_set_damaged(db, "its agents, turns and completions do not fit together");
        return database_commit(db, error);
}
