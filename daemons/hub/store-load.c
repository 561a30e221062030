/* From the store to the model, at start-up and after a rollback. */

#include "hub/event-store.h"
#include "hub/monitor-store.h"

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

/* Most agents have the constraints of the one before, and share them. */
static bool load_agent(Row *row, Model *model, Json **previous) {
        _cleanup_(constraints_done) Constraints constraints = {};

        if (!*previous || !streq(json_format(*previous), row_text(row, 2)))
                json_object_put(EXCHANGE(*previous, row_json(row, 2)));
        if (!*previous || constraints_init(&constraints, *previous, &(Error) {}) < 0)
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

static bool every_agent_has_a_turn(const Model *model) {
        const Agent *agent;
        const Hub *hub;

        TAILQ_FOREACH(hub, &model->hubs, link)
                TAILQ_FOREACH(agent, &hub->agents, link)
                        if (TAILQ_EMPTY(&agent->turns))
                                return false;
        return true;
}

/* Each needs those before it, and the agents. */
static const struct {
        const char *sql;
        bool (*load)(Row *row, Model *model);
} tables[] = {
        { "SELECT * FROM turns ORDER BY number, created", load_turn },
        { "SELECT * FROM completions ORDER BY seq", load_completion },
        { "SELECT " EVENT_COLUMNS " FROM events ORDER BY seq", load_event },
        { "SELECT * FROM schedules ORDER BY rowid", load_schedule },
        { "SELECT * FROM hooks ORDER BY rowid", load_hook },
        { "SELECT * FROM petitions ORDER BY rowid", load_petition },
        { "SELECT * FROM monitors ORDER BY rowid", load_monitor },
        { "SELECT id, turn_id FROM messages ORDER BY rowid", load_message_id },
};

int store_load(Database *db, Model *model, Error *error) {
        _cleanup_json_ Json *constraints = NULL;
        bool is_sound = true;

        DB_FOREACH(row, db, "SELECT * FROM stamps") {
                STRING_COPY(model->stamp, row_text(&row, 0));
                STRING_COPY(model->next_stamp, row_text(&row, 1));
        }
        load_hubs_and_nodes(db, model);
        DB_FOREACH(row, db, "SELECT * FROM agents ORDER BY rowid")
                is_sound &= load_agent(&row, model, &constraints);
        for (size_t i = 0; i < ELEMENTSOF(tables); i++)
                DB_FOREACH(row, db, tables[i].sql)
                        is_sound &= tables[i].load(&row, model);

        if (!is_sound || !every_agent_has_a_turn(model))
                database_set_damaged(db, "its agents, turns and completions do not fit together");
        return database_commit(db, error);
}
