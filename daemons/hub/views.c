#include "hub/views.h"
#include "base/answer.h"
#include "base/text.h"
#include "hub/event-store.h"

const char *state_name(Worker__State state) {
        if (state == WORKER__STATE__STATE_COMPLETED)
                return "completed";
        return state == WORKER__STATE__STATE_CANCELLED ? "cancelled" : "failed";
}

const char *turn_status(const Turn *turn) {
        if (turn->outcome)
                return state_name(turn->outcome->state);
        return turn->state == TURN_RUNNING ? "running" : "pending";
}

char *turn_worker(const Turn *turn) {
        return turn->node ? agent_scope_name(turn->agent->id, turn->number) : xstrdup("");
}

const char *source_kind_name(SourceKind kind) {
        return (const char *[]) { "schedule", "hook", "monitor", "owner" }[kind];
}

void set_time(Json *object, const char *key, usec_t time) {
        time_t seconds = (time_t) (time / USEC_PER_SEC);
        char text[32] = "";
        struct tm tm;

        (void) strftime(text, sizeof(text), "%FT%TZ", gmtime_r(&seconds, &tm));
        json_set_string(object, key, text);
}

void set_key(Json *object, const char *name, const Key *key) {
        char hex[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(*key), hex);
        json_set_string(object, name, hex);
}

static void set_place(Json *object, const Turn *turn) {
        _cleanup_free_ char *worker = turn_worker(turn);

        json_set_string(object, "machine", turn->node ? turn->node->name : NULL);
        json_set_string(object, "worker", worker);
}

Json *view_usage(Usage usage) {
        Json *view = json_new_object();

        json_set_unsigned(view, "tokens", usage.tokens);
        json_set_double(view, "cost_usd", usage.cost_usd);
        json_set_bool(view, "cost_unreported", usage.cost_unreported);
        return view;
}

Json *view_fleet(const Manager *m) {
        uint64_t n_free = 0, n_max = 0, n_workers = 0, n_foreign = 0, n_unreachable = 0;
        Json *view = json_new_object(), *errors = json_new_array();
        const Node *node;

        TAILQ_FOREACH(node, &m->engine.model.nodes, link)
                if (node->is_connected) {
                        n_free += node_free_slots(node);
                        n_max += node->offer->max_agents;
                        n_workers += node->n_turns;
                        n_foreign += node->offer->foreign_agents;
                } else
                        n_unreachable += node->offer != NULL;

        if (!uplink_connection(m->member.uplink)) {
                _cleanup_free_ char *problem = member_describe(&m->member);

                json_append(errors, json_new_text(text_head(bytes_from_string(problem), 500)));
        }

        json_set_unsigned(view, "free_agent_slots", n_free);
        json_set_unsigned(view, "node_free_agents", n_free);
        json_set_unsigned(view, "worker_free_slots", 0);
        json_set_unsigned(view, "connected_workers", n_workers);
        json_set_unsigned(view, "node_max_agents", n_max);
        json_set_unsigned(view, "node_running_agents", n_workers + n_foreign);
        json_set_unsigned(view, "nodes_unreachable", n_unreachable);
        json_set(view, "errors", errors);
        return view;
}

static void set_labels(Json *view, const Channel__Offer *offer) {
        Json *labels = json_set(view, "labels", json_new_object());
        for (size_t i = 0; i < offer->n_labels; i++)
                if (name_is_valid(offer->labels[i]->key))
                        json_set(labels, offer->labels[i]->key,
                                 json_new_text(bytes_from_string(offer->labels[i]->value)));
}

Json *view_worker(const Turn *turn) {
        Json *view = json_new_object();

        set_place(view, turn);
        json_set_string(view, "agent_id", turn->agent->id);
        set_labels(view, turn->node->offer);
        json_set_unsigned(view, "free_slots", 0);
        return view;
}

const char *node_state(const Node *node) {
        if (node->is_connected)
                return node->offer->is_draining ? "draining" : "connected";
        return node->is_away && !node->is_lost ? "away" : "unreachable";
}

Json *view_node(const Node *node) {
        const Channel__Offer *offer = node->offer;
        Json *view = json_new_object();

        json_set_string(view, "machine", node->name);
        json_set_string(view, "state", node_state(node));
        if (node->is_lost)
                set_time(view, "gone_since", node->gone_since);

        set_labels(view, offer);
        json_set_string(view, "description", offer->description);
        json_set_unsigned(view, "cpus", offer->cpus);
        json_set_unsigned(view, "memory_bytes", offer->memory_bytes);

        Json *flavors = json_set(view, "flavors", json_new_array());
        Json *unavailable = json_set(view, "unavailable_flavors", json_new_object());
        for (size_t i = 0; i < offer->n_flavors; i++) {
                const Channel__Flavor *flavor = offer->flavors[i];

                if (!name_is_valid(flavor->name))
                        continue;
                if (isempty(flavor->problem))
                        json_append(flavors, json_new_text(bytes_from_string(flavor->name)));
                else
                        json_set_string(unavailable, flavor->name, flavor->problem);
        }

        Json *repositories = json_set(view, "repositories", json_new_array());
        for (size_t i = 0; i < offer->n_repositories; i++)
                json_append(repositories, json_new_text(bytes_from_string(offer->repositories[i])));

        json_set_string(view, "checkout", offer->checkout);
        json_set_bool(view, "requires_pin", offer->requires_pin);
        json_set_bool(view, "allow_all_tools", offer->allow_all_tools);
        json_set_bool(view, "allow_monitors", offer->allows_monitors);
        json_set_bool(view, "allow_inspection", offer->allows_inspection);
        json_set_bool(view, "sandboxed", offer->sandboxed);
        json_set_unsigned(view, "max_agents", offer->max_agents);
        json_set_unsigned(view, "running_agents", node->n_turns + offer->foreign_agents);
        json_set_unsigned(view, "free_agents", node_free_slots(node));
        return view;
}

Json *view_agent(const Agent *agent) {
        const Turn *turn = agent_latest_turn(agent);
        Json *view = json_new_object();

        json_set_string(view, "agent_id", agent->id);
        json_set_string(view, "hub_id", agent->hub->id);
        json_set_string(view, "status", turn_status(turn));
        json_set_string(view, "reason", turn->outcome ? error_name(turn->outcome->reason) : NULL);
        set_place(view, turn);
        json_set_string(view, "prompt_summary", agent->summary);
        json_set_unsigned(view, "turns", turn->number);
        json_set_string(view, "progress", turn->activity);
        set_time(view, "created", TAILQ_FIRST(&agent->turns)->created);
        set_time(view, "last_activity", turn->last_activity);
        json_set(view, "usage", view_usage(agent_usage(agent)));
        return view;
}

/* How many bytes of @text are sure to fit into @room once JSON has escaped them. */
static size_t fitting_size(Bytes text, size_t room) {
        size_t n = 0;
        /* What is not UTF-8 becomes U+FFFD. */
        size_t high_cost = text_is_utf8(text_whole_characters(text)) ? 1 : 3;

        for (size_t used = 0; n < text.size; n++) {
                uint8_t c = text.data[n];

                used += c == '"' || c == '\\' || c == '\n' || c == '\t' ? 2 :
                        c < 0x20                                        ? 6 :
                        c < 0x80                                        ? 1 :
                                                                          high_cost;
                if (used > room)
                        break;
        }
        return n;
}

void set_page(Json *object, const char *key, Bytes text, uint64_t offset, uint64_t end, size_t room) {
        Bytes page = bytes_head(text, fitting_size(text, room));

        if (offset + page.size < end)
                page = text_whole_characters(page);

        json_set(object, key, json_new_text(page));
        if (offset + page.size < end)
                json_set_unsigned(object, "next_offset", offset + page.size);
        else
                json_set(object, "next_offset", NULL);
}

void view_page(const Manager *m, Json *object, const char *key, const Turn *turn, Part part, uint64_t offset,
               uint64_t end, size_t room) {
        _cleanup_buffer_ Buffer buffer = {};

        store_writes.load_part(m->db, turn, part, offset, MIN(offset < end ? end - offset : 0, room),
                               &buffer);
        set_page(object, key, buffer_bytes(&buffer), offset, end, room);
}

void view_event_page(const Manager *m, Json *object, const Completion *c, uint64_t offset, size_t room) {
        _cleanup_buffer_ Buffer buffer = {};

        load_event_text(m->db, c, offset, room, &buffer);
        set_page(object, "text", buffer_bytes(&buffer), offset, c->answer_size, room);
        json_set_unsigned(object, "total_bytes", c->answer_size);
}

static Json *load_result(const Manager *m, const Completion *c) {
        _cleanup_buffer_ Buffer answer = {};

        store_writes.load_part(m->db, c->turn, PART_ANSWER, 0, c->answer_size, &answer);
        return answer_result(buffer_bytes(&answer));
}

static void add_artifact(Json *artifacts, const char *kind, uint64_t size, const Key *hash) {
        Json *artifact = json_append(artifacts, json_new_object());

        json_set_string(artifact, "kind", kind);
        json_set_unsigned(artifact, "bytes", size);
        set_key(artifact, "sha256", hash);
}

static void set_edits(Json *view, const Completion *c) {
        const Edits *edits = &c->edits;
        _cleanup_free_ char *branch = isempty(edits->commit) ? NULL : agent_branch(c->turn->agent->id);

        json_set_string(view, "branch", branch);
        json_set_string(view, "sha", edits->commit);
        json_set_string(view, "base", edits->base);
        json_set_bool(view, "pushed", edits->is_pushed);

        Json *artifacts = json_set(view, "artifacts", json_new_array());
        if (edits->has_patch)
                add_artifact(artifacts, "patch", c->turn->sizes[PART_PATCH], &edits->patch_hash);
        if (branch)
                add_artifact(artifacts, "bundle", c->turn->sizes[PART_BUNDLE], &edits->bundle_hash);
}

Json *view_completion_heading(const Completion *c) {
        Json *view = json_new_object();

        json_set_unsigned(view, "seq", c->seq);
        if (c->event) {
                json_set_string(view, "kind", source_kind_name(c->event->kind));
                json_set_string(view, "source", c->event->source);
                return view;
        }

        json_set_string(view, "agent_id", c->turn->agent->id);
        json_set_unsigned(view, "turn", c->turn->number);
        json_set_string(view, "state", state_name(c->state));
        json_set_string(view, "reason", error_name(c->reason));
        return view;
}

Json *view_trigger(const char *name, Json *definition, uint64_t n_runs, const char *last_agent_id) {
        bool spawns = json_get(definition, "prompt");
        _cleanup_free_ char *summary = text_line(json_get_bytes(definition, spawns ? "prompt" : "text"), 80);
        Json *view = json_new_object();

        json_set_string(view, "name", name);
        json_set_bool(view, "spawns", spawns);
        json_set_string(view, "summary", summary);
        json_set_unsigned(view, "runs", n_runs);
        json_set_string(view, "last_agent_id", last_agent_id);
        return view;
}

Json *view_event(const Manager *m, const Completion *c, bool is_redelivered, size_t room) {
        Json *view = view_completion_heading(c);

        json_set_string(view, "type", c->event->type);
        json_set_unsigned(view, "number", c->event->number);
        json_set_unsigned(view, "dropped_before", c->event->n_dropped);
        set_time(view, "time", c->event->time);
        view_event_page(m, view, c, 0, room);
        json_set_string(view, "reason", error_name(c->reason));
        json_set_string(view, "error", c->error);
        json_set_bool(view, "redelivered", is_redelivered);
        return view;
}

Json *view_completion(const Manager *m, const Completion *c, bool is_redelivered, size_t room) {
        bool has_completed = c->state == WORKER__STATE__STATE_COMPLETED;
        Json *view = view_completion_heading(c);

        json_set_string(view, "error", c->error);
        json_set(view, "text", NULL);
        json_set(view, "partial_answer", NULL);
        json_set_unsigned(view, "answer_bytes", c->answer_size);
        json_set(view, "next_offset", NULL);
        if (has_completed || c->answer_size > 0)
                view_page(m, view, has_completed ? "text" : "partial_answer", c->turn, PART_ANSWER, 0,
                          c->answer_size, room);
        json_set(view, "result", c->shows_result ? load_result(m, c) : NULL);
        json_set_bool(view, "superseded", c->is_superseded);
        json_set_bool(view, "redelivered", is_redelivered);
        set_place(view, c->turn);
        set_edits(view, c);
        json_set(view, "usage", view_usage(c->usage));
        return view;
}
