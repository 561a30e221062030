/* The engine's writes, and what it reads back. */

#include "hub/event-store.h"
#include "hub/monitor-store.h"

/* A request id is kept this long, and as long as its agent. The newest stay whatever the clock says. */
#define REQUEST_RETENTION (7 * USEC_PER_DAY)
#define REQUESTS_KEPT 10000
#define REQUESTS_PER_STEP 8

#define USAGE_VALUES(u) DB_INT((u).tokens), DB_REAL((u).cost_usd), DB_INT((u).cost_unreported)

/* Pieces that are no Part. */
#define PART_PROMPT (-1)
#define PART_INPUT (-2)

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
                 "REPLACE INTO completions VALUES"
                 "  (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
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
