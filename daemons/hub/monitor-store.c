#include "hub/monitor-store.h"

void save_monitor(void *db, const Monitor *m, bool is_new) {
        if (is_new)
                DB_WRITE(db, "INSERT INTO monitors VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0, 0, 0, '')",
                         DB_TEXT(m->turn_id), DB_TEXT(m->hub->id), DB_TEXT(m->name), DB_TEXT(m->agent_id),
                         DB_TEXT(json_format(m->definition)), DB_TEXT(m->node->name), DB_TEXT(m->ledger_id),
                         DB_INT(m->created));
        else
                DB_WRITE(db,
                         "UPDATE monitors SET state = ?, last_event = ?, last_line = ?, last_posted = ?,"
                         "  dropped = ?, reason = ? WHERE turn_id = ?",
                         DB_INT(m->state), DB_INT(m->last_event), DB_INT(m->last_line),
                         DB_INT(m->last_posted), DB_INT(m->n_dropped), DB_TEXT(error_name(m->reason)),
                         DB_TEXT(m->turn_id));
}

void delete_monitor(void *db, const Monitor *m) {
        DB_WRITE(db, "DELETE FROM monitors WHERE turn_id = ?", DB_TEXT(m->turn_id));
}

bool load_monitor(Row *row, Model *model) {
        _cleanup_json_ Json *definition = row_json(row, 4);
        Monitor m = { model_ensure_hub(model, row_text(row, 1)),
                      .definition = definition,
                      .node = row_node(row, 5, model),
                      .created = row_int(row, 7),
                      .state = row_int_up_to(row, 8, MONITOR_ENDED),
                      .last_event = row_int(row, 9),
                      .last_line = row_int(row, 10),
                      .last_posted = row_int(row, 11),
                      .n_dropped = row_int(row, 12),
                      .reason = error_from_name(row_text(row, 13)) };

        STRING_COPY(m.turn_id, row_text(row, 0));
        STRING_COPY(m.name, row_text(row, 2));
        STRING_COPY(m.agent_id, row_text(row, 3));
        STRING_COPY(m.ledger_id, row_text(row, 6));
        return definition && model_add_monitor(model, &m);
}
