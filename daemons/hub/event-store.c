#include "hub/event-store.h"
#include "hub/petitions.h"

void add_event(void *db, const Completion *c, Bytes text) {
        const HubEvent *event = c->event;

        DB_WRITE(db, "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?)",
                 DB_TEXT(event->hub->id), DB_INT(c->seq), DB_INT(event->kind), DB_TEXT(event->source),
                 DB_TEXT(event->type), DB_INT(event->time), DB_INT(event->number), DB_INT(event->n_dropped),
                 DB_TEXT(error_name(c->reason)), DB_TEXT(c->error), DB_BLOB(text));
}

void save_event(void *db, const Completion *c) {
        DB_WRITE(db, "UPDATE events SET was_leased = ?, is_consumed = ? WHERE hub_id = ? AND seq = ?",
                 DB_INT(c->was_leased), DB_INT(c->is_consumed), DB_TEXT(c->event->hub->id), DB_INT(c->seq));
}

void load_event_text(Database *db, const Completion *c, uint64_t offset, size_t size, Buffer *out) {
        DB_FOREACH(row, db, "SELECT text FROM events WHERE hub_id = ? AND seq = ?",
                   DB_TEXT(c->event->hub->id), DB_INT(c->seq)) {
                Bytes text = row_bytes(&row, 0);

                buffer_append(out, bytes_head(bytes_skip(text, MIN(offset, text.size)), size));
        }
}

void delete_event(void *db, const Completion *c) {
        DB_WRITE(db, "DELETE FROM events WHERE hub_id = ? AND seq = ?", DB_TEXT(c->event->hub->id),
                 DB_INT(c->seq));
}

bool load_event(Row *row, Model *model) {
        HubEvent event = { model_hub(model, row_text(row, 0)), row_int_up_to(row, 2, SOURCE_OWNER),
                           .time = row_int(row, 5), .number = row_int(row, 6),
                           .n_dropped = row_int(row, 7) };

        STRING_COPY(event.source, row_text(row, 3));
        STRING_COPY(event.type, row_text(row, 4));
        return event.hub && model_add_completion(&(Completion) { .event = &event,
                                                                 .seq = row_int(row, 1),
                                                                 .reason = error_from_name(row_text(row, 8)),
                                                                 .error = (char *) row_text(row, 9),
                                                                 .was_leased = row_int(row, 10),
                                                                 .is_consumed = row_int(row, 11),
                                                                 .answer_size = row_int(row, 12) });
}

void save_schedule(void *db, const Schedule *s, bool is_new) {
        DB_WRITE(db,
                 "INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?) ON CONFLICT DO UPDATE SET"
                 "  next = ?3, runs = ?4, missed = ?5, last_seq = ?6, last_agent_id = ?7, is_restored = 0",
                 DB_TEXT(s->hub->id), DB_TEXT(s->name), DB_INT(s->next), DB_INT(s->n_runs),
                 DB_INT(s->n_missed), DB_INT(s->last_seq), DB_TEXT(s->last_agent_id),
                 DB_TEXT(is_new ? json_format(s->definition) : ""));
}

void delete_schedule(void *db, const Schedule *s) {
        DB_WRITE(db, "DELETE FROM schedules WHERE hub_id = ? AND name = ?", DB_TEXT(s->hub->id),
                 DB_TEXT(s->name));
}

bool load_schedule(Row *row, Model *model) {
        _cleanup_json_ Json *definition = row_json(row, 8);

        if (!definition)
                return false;

        Schedule *s =
                model_add_schedule(model_ensure_hub(model, row_text(row, 0)), row_text(row, 1), definition);

        s->next = row_int(row, 2);
        s->n_runs = row_int(row, 3);
        s->n_missed = row_int(row, 4);
        s->last_seq = row_int(row, 5);
        STRING_COPY(s->last_agent_id, row_text(row, 6));
        s->is_restored = row_int(row, 7);
        return true;
}

void save_hook(void *db, const Hook *h, bool is_new) {
        DB_WRITE(db,
                 "INSERT INTO hooks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
                 "  url = ?2, is_registered = ?3, is_restored = ?4, cursor = ?5, runs = ?6, unmatched = ?7,"
                 "  dropped = ?8, last_agent_id = ?9",
                 DB_TEXT(h->id), DB_TEXT(h->url), DB_INT(h->is_registered), DB_INT(h->is_restored),
                 DB_INT(h->cursor), DB_INT(h->n_runs), DB_INT(h->n_unmatched), DB_INT(h->n_dropped),
                 DB_TEXT(h->last_agent_id), DB_TEXT(h->hub->id), DB_TEXT(h->name),
                 DB_TEXT(is_new ? json_format(h->definition) : ""));
}

void delete_hook(void *db, const Hook *hook) {
        DB_WRITE(db, "DELETE FROM hooks WHERE id = ?", DB_TEXT(hook->id));
}

bool load_hook(Row *row, Model *model) {
        _cleanup_json_ Json *definition = row_json(row, 11);

        if (!definition)
                return false;

        Hook *h = model_add_hook(model, model_ensure_hub(model, row_text(row, 9)), row_text(row, 10),
                                 row_text(row, 0), definition);

        string_replace(&h->url, row_text(row, 1));
        h->is_registered = row_int(row, 2);
        h->is_restored = row_int(row, 3);
        h->cursor = row_int(row, 4);
        h->n_runs = row_int(row, 5);
        h->n_unmatched = row_int(row, 6);
        h->n_dropped = row_int(row, 7);
        STRING_COPY(h->last_agent_id, row_text(row, 8));
        return true;
}

void save_petition(void *db, const Petition *p) {
        DB_WRITE(db,
                 "INSERT INTO petitions VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET is_open = ?3, "
                 "verdict = ?4, comment = ?5",
                 DB_TEXT(p->id), DB_TEXT(json_format(p->shown)), DB_INT(petition_is_open(p)),
                 DB_TEXT(p->verdict), DB_TEXT(p->comment));
}

void delete_petition(void *db, const Petition *p) {
        DB_WRITE(db, "DELETE FROM petitions WHERE id = ?", DB_TEXT(p->id));
}

bool load_petition(Row *row, Model *model) {
        _cleanup_json_ Json *shown = row_json(row, 1);
        Petition *p = model_add_petition(model, shown);

        if (p && !row_int(row, 2)) {
                p->verdict = xstrdup(row_text(row, 3));
                p->comment = xstrdup(row_text(row, 4));
        }
        return p;
}
